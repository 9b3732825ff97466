/* Whether a sample is unlike the training rows. */

/* Of two findings, the one that comes later here is reported. */
enum finding { FOUND_NOTHING, FOUND_OUTLIER, FOUND_GAP };

struct range {
    float least;
    float most;
};

/* What training saw in one column. */
struct expectation {
    uint32_t input;
    uint32_t width;
    /* Whether training had no missing value. */
    uint32_t is_complete;
    /* The column's values belong to each of its ranges in turn. It may have none. */
    uint32_t first_range;
    uint32_t ranges;
};

KERNEL enum finding judge(const float *x, const struct expectation *columns, size_t count,
                          const struct range *ranges) {
    enum finding found = FOUND_NOTHING;
    for (const struct expectation *column = columns; column < columns + count; column++) {
        size_t turn = 0;
        for (size_t at = 0; at < column->width; at++) {
            const float value = x[column->input + at];
            if (is_nan(value)) {
                if (column->is_complete) {
                    return FOUND_GAP;
                }
            } else if (column->ranges > 0) {
                const struct range range = ranges[column->first_range + turn];
                found = value < range.least || value > range.most ? FOUND_OUTLIER : found;
            }
            turn = turn + 1 < column->ranges ? turn + 1 : 0;
        }
    }
    return found;
}
