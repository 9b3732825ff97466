/* What a frame is written from: the last `repeated` samples that were sent, and the first `fresh` that wait. */
struct draft {
    const sender_type *sender;
    uint32_t repeated;
    uint32_t fresh;
    uint32_t code_bits;
    /* The frame is filled with zeros up to this many bytes. */
    uint32_t least_bytes;
    int64_t now;
};

struct timing {
    /* In milliseconds: the period, or the unit of the gaps. */
    int64_t unit;
    int is_uneven;
};

#define PERIODS (sizeof periods / sizeof *periods)
#define SECOND 1000
/* A time may be out by a quarter of the mean gap, within these bounds. */
#define LEAST_SLACK 250
#define MOST_SLACK 2000
#define HIGHEST_ORDER 23
#define ALL_ZEROS (-1)

static uint32_t count_of(const struct draft *draft) {
    return draft->repeated + draft->fresh;
}

/* Where the sender keeps the draft's sample `at`. */
static uint32_t place_of(const struct draft *draft, uint32_t at) {
    return (draft->sender->start + draft->sender->repeats - draft->repeated + at) % HELD;
}

static int64_t last_time(const struct draft *draft) {
    return draft->sender->times[place_of(draft, count_of(draft) - 1)];
}

/* How long before the last sample this one was taken. Times never fall. */
static int64_t lead_of(const struct draft *draft, uint32_t at) {
    return last_time(draft) - draft->sender->times[place_of(draft, at)];
}

static int64_t distance(int64_t a, int64_t b) {
    return a < b ? b - a : a - b;
}

static int64_t nearest_listed(int64_t period) {
    int64_t nearest = periods[0];
    for (size_t at = 1; at < PERIODS; at++) {
        nearest = distance(periods[at], period) < distance(nearest, period) ? periods[at] : nearest;
    }
    return nearest;
}

static int is_even(const struct draft *draft, int64_t period, int64_t slack) {
    for (uint32_t at = 0; at < count_of(draft); at++) {
        if (distance(lead_of(draft, at), (count_of(draft) - 1 - at) * period) > slack) {
            return 0;
        }
    }
    return 1;
}

/* In a short unit, a time is rounded up, so that it still meets a side row of that very time. */
static int64_t steps_back(const struct draft *draft, int64_t unit, uint32_t at) {
    return (lead_of(draft, at) + (unit > SECOND ? unit / 2 : 0)) / unit;
}

static int is_close(const struct draft *draft, int64_t unit, int64_t slack) {
    for (uint32_t at = 0; at < count_of(draft); at++) {
        if (distance(lead_of(draft, at), steps_back(draft, unit, at) * unit) > slack) {
            return 0;
        }
    }
    return 1;
}

/* The cheapest timing that keeps each time within the slack. */
static struct timing choose_timing(const struct draft *draft) {
    const int64_t gaps = count_of(draft) > 1 ? count_of(draft) - 1 : 1;
    const int64_t mean = (lead_of(draft, 0) + gaps / 2) / gaps;
    const int64_t quarter = mean / 4 > MOST_SLACK ? MOST_SLACK : mean / 4;
    const int64_t slack = quarter < LEAST_SLACK ? LEAST_SLACK : quarter;
    const int64_t candidates[] = {nearest_listed(mean), (mean + SECOND / 2) / SECOND * SECOND, mean};
    struct timing timing = {0, 0};
    for (size_t at = 0; at < 3; at++) {
        timing.unit = candidates[at];
        if (is_even(draft, timing.unit, slack)) {
            return timing;
        }
    }

    /* A regular sensor that skips samples has gaps that are multiples of its shortest. */
    int64_t shortest = lead_of(draft, 0);
    for (uint32_t at = 1; at < count_of(draft); at++) {
        const int64_t gap = lead_of(draft, at - 1) - lead_of(draft, at);
        shortest = gap < shortest ? gap : shortest;
    }
    timing.is_uneven = 1;
    timing.unit = nearest_listed(shortest);
    if (timing.unit <= SECOND || !is_close(draft, timing.unit, slack)) {
        timing.unit = is_close(draft, SECOND, slack) ? SECOND : LEAST_SLACK;
    }
    return timing;
}

/* How much each gap differs from the one before. The first is compared with one unit. */
static void put_changes(struct bits *bits, const struct draft *draft, int64_t unit, uint32_t order) {
    int64_t steps = steps_back(draft, unit, 0);
    int64_t gap_before = 1;
    for (uint32_t at = 1; at < count_of(draft); at++) {
        const int64_t gap = steps - steps_back(draft, unit, at);
        put_golomb(bits, zigzag(gap - gap_before), order);
        steps -= gap;
        gap_before = gap;
    }
}

/* The order of the Golomb code that is shortest for those changes. */
static int best_order(const struct draft *draft, int64_t unit) {
    const uint32_t changes = count_of(draft) - 1;
    uint32_t least = UINT32_MAX;
    int best = 0;
    /* At an order, each change takes one bit more than that at least. */
    for (uint32_t order = 0; order <= HIGHEST_ORDER && (order + 1) * changes < least; order++) {
        struct bits bits = {NULL, 0};
        put_changes(&bits, draft, unit, order);
        if (bits.length < least) {
            least = bits.length;
            best = (int)order;
        }
    }
    return least == changes ? ALL_ZEROS : best;
}
