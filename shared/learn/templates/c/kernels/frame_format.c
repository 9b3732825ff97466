/* The three forms of header, shortest first. The first two leave counts to the frame's length. */
enum form { PLAIN, REPEATING, FULL };

/* The order of each field's Golomb code. */
enum { COUNT_ORDER = 1, LENGTH_ORDER = 4, AGE_ORDER = 4, SECONDS_ORDER = 6, MILLISECONDS_ORDER = 10, CLOCK_ORDER = 33 };

static void put_length(struct bits *bits, uint32_t length) {
    static const uint8_t listed[7] = {1, 2, 3, 4, 6, 8, 16};
    uint32_t place = 0;
    while (place < 7 && listed[place] != length) {
        place++;
    }
    put_field(bits, place, 3);
    if (place == 7) {
        put_golomb(bits, length - 1, LENGTH_ORDER);
    }
}

static void put_period(struct bits *bits, int64_t period) {
    uint32_t place = 0;
    while (place < PERIODS && periods[place] != period) {
        place++;
    }
    if (place < PERIODS) {
        put_field(bits, place, 7);
    } else if (period % SECOND == 0) {
        put_field(bits, 126, 7);
        put_golomb(bits, (uint64_t)(period / SECOND), SECONDS_ORDER);
    } else {
        put_field(bits, 127, 7);
        put_golomb(bits, (uint64_t)period, MILLISECONDS_ORDER);
    }
}

static int64_t age_of(const struct draft *draft) {
    return (draft->now - last_time(draft)) / SECOND;
}

static uint8_t mark_of(const struct draft *draft, uint32_t at) {
    return draft->sender->marks[place_of(draft, at)];
}

static int has_marks(const struct draft *draft) {
    int any = 0;
    for (uint32_t at = 0; at < count_of(draft); at++) {
        any |= mark_of(draft, at) != 0;
    }
    return any;
}

static void put_stamp(struct bits *bits, const struct draft *draft) {
    if (draft->sender->has_clock) {
        put_field(bits, 2, 2);
        put_golomb(bits, zigzag((last_time(draft) + SECOND - 1) / SECOND), CLOCK_ORDER);
    } else if (age_of(draft) > 0) {
        put_field(bits, 1, 2);
        put_golomb(bits, zigzag(age_of(draft)), AGE_ORDER);
    } else {
        put_field(bits, 0, 2);
    }
}

static void put_sections(struct bits *bits, const struct draft *draft, struct timing timing) {
    put_flag(bits, timing.is_uneven);
    if (timing.is_uneven) {
        const int order = best_order(draft, timing.unit);
        put_golomb(bits, (uint64_t)(order + 1), COUNT_ORDER);
        if (order != ALL_ZEROS) {
            put_changes(bits, draft, timing.unit, (uint32_t)order);
        }
    }

    const int is_marked = has_marks(draft);
    put_flag(bits, is_marked);
    uint32_t run_start = 0;
    for (uint32_t at = 0; is_marked && at < count_of(draft); at++) {
        if (at + 1 == count_of(draft) || mark_of(draft, at + 1) != mark_of(draft, at)) {
            put_field(bits, mark_of(draft, at), 2);
            put_golomb(bits, at - run_start, COUNT_ORDER);
            run_start = at + 1;
        }
    }

    /* It has no keys. */
    put_flag(bits, 0);
}

static enum form shortest_form(const struct draft *draft, struct timing timing) {
    if (draft->sender->has_clock || age_of(draft) > 0 || timing.is_uneven || has_marks(draft)) {
        return FULL;
    }
    return draft->repeated > 0 ? REPEATING : PLAIN;
}

/* Returns the bits. With NULL for `frame`, it only counts them. */
static uint32_t write_form(const struct draft *draft, enum form form, struct timing timing, uint8_t *frame) {
    const sender_type *const sender = draft->sender;
    struct bits bits = {frame, 0};
    put_field(&bits, TAG, 8);
    put_field(&bits, sender->boot, 3);
    put_field(&bits, sender->first_number + sender->repeats - draft->repeated, 10);
    put_length(&bits, draft->code_bits);
    put_period(&bits, timing.unit);

    put_flag(&bits, form != PLAIN);
    if (form != PLAIN) {
        put_flag(&bits, form == FULL);
        put_golomb(&bits, draft->fresh - 1, COUNT_ORDER);
        if (form == FULL) {
            put_golomb(&bits, draft->repeated, COUNT_ORDER);
        }
        if (draft->repeated > 0) {
            put_length(&bits, REPEAT_BITS);
        }
    }
    if (form == FULL) {
        put_stamp(&bits, draft);
        put_sections(&bits, draft, timing);
    }

    for (uint32_t at = 0; at < count_of(draft); at++) {
        const uint8_t *const code = sender->codes[place_of(draft, at)];
        const uint32_t length = at < draft->repeated ? REPEAT_BITS : draft->code_bits;
        for (uint32_t bit = 0; bit < length; bit++) {
            put_flag(&bits, code[bit / 8] >> (7 - bit % 8) & 1);
        }
    }
    return bits.length;
}

static uint32_t bytes_for(const struct draft *draft, uint32_t length) {
    return (length + 7) / 8 < draft->least_bytes ? draft->least_bytes : (length + 7) / 8;
}

/* Returns the bytes. With NULL for `frame`, it only counts them. */
static uint32_t write_frame(const struct draft *draft, uint8_t *frame) {
    const struct timing timing = choose_timing(draft);
    enum form form = shortest_form(draft, timing);
    const uint32_t shortest = write_form(draft, form, timing, NULL);
    /* Padding must not pass for more codes. */
    const uint32_t padding = 8 * bytes_for(draft, shortest) - shortest;
    const uint32_t implied_repeats = (draft->repeated + padding / REPEAT_BITS) / draft->fresh * draft->fresh;
    if (form == PLAIN ? padding >= draft->code_bits : implied_repeats != draft->repeated) {
        form = FULL;
    }

    struct bits bits = {frame, write_form(draft, form, timing, frame)};
    const uint32_t bytes = bytes_for(draft, bits.length);
    while (bits.length < 8 * bytes) {
        put_flag(&bits, 0);
    }
    return bytes;
}
