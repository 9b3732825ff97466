{%- let name = origin.name.as_str() -%}
{%- let prefix = origin.macro_prefix.as_str() -%}
/* {{ origin.mark }} from the bundle {{ origin.bundle }}. Export again instead of editing it.
 *
 * Packs codes into frames, with the same bytes as `sidewire edge --print-frames`. A product that
 * sends no frames can leave this file out.
 */

#include "{{ name }}.h"

#define TAG 0x{{ tag }}
#define FEATURE_BITS {{ prefix }}_FEATURE_BITS
#define CODE_BITS {{ prefix }}_FRAME_CODE_BITS
#define REPEAT_BITS {{ prefix }}_FRAME_REPEAT_BITS
#define MOST_BYTES {{ prefix }}_FRAME_BYTES
#define MOST_NEW {{ prefix }}_FRAME_SAMPLES
#define REPEAT {{ prefix }}_FRAME_REPEAT
#define HELD {{ prefix }}_HELD_SAMPLES
#define IS_PADDED {% if layout.is_padded %}1{% else %}0{% endif %}

typedef {{ name }}_sender sender_type;

/* The periods, in milliseconds, that a frame names by their place here. */
static const uint32_t periods[] = {
{{ periods }}
};

{% include "c/kernels/frame_bits.c" %}

{% include "c/kernels/frame_timing.c" %}

{% include "c/kernels/frame_format.c" %}

/* A tick up to a minute behind the last was read a little earlier, and is not 49 days later. */
static void advance(sender_type *sender, uint32_t tick) {
    if ((uint32_t)(sender->tick - tick) > 60000) {
        sender->now += (uint32_t)(tick - sender->tick);
        sender->tick = tick;
    }
}

static void forget(sender_type *sender, uint32_t count) {
    sender->start = (sender->start + count) % HELD;
    sender->first_number += count;
    sender->count -= count;
}

static void forget_oldest_frame(sender_type *sender) {
    forget(sender, sender->recent[0]);
    sender->repeats -= sender->recent[0];
    sender->frames--;
    for (uint32_t at = 0; at != REPEAT; at++) {
        sender->recent[at] = sender->recent[at + 1];
    }
}

void {{ name }}_start(sender_type *sender, uint32_t boot, uint32_t tick) {
    sender->room = MOST_BYTES;
    sender->dropped = 0;
    sender->now = 0;
    sender->tick = tick;
    sender->boot = boot;
    sender->has_clock = 0;
    sender->first_number = 0;
    sender->start = 0;
    sender->count = 0;
    sender->repeats = 0;
    sender->frames = 0;
    for (uint32_t at = 0; at <= REPEAT; at++) {
        sender->recent[at] = 0;
    }
}

void {{ name }}_set_clock(sender_type *sender, uint32_t tick, int64_t milliseconds) {
    advance(sender, tick);
    /* With other times than before, the repeats would be taken for other samples. */
    while (sender->frames > 0 && distance(milliseconds, sender->now) > MOST_SLACK) {
        forget_oldest_frame(sender);
    }
    for (uint32_t at = 0; at < sender->count; at++) {
        sender->times[(sender->start + at) % HELD] += milliseconds - sender->now;
    }
    sender->now = milliseconds;
    sender->has_clock = 1;
}

void {{ name }}_add(sender_type *sender, uint32_t tick, const uint8_t *code, {{ name }}_mark mark) {
    advance(sender, tick);
    if (sender->count == HELD && sender->frames > 0) {
        forget_oldest_frame(sender);
    } else if (sender->count == HELD) {
        forget(sender, 1);
        sender->dropped++;
    }
    const uint32_t place = (sender->start + sender->count) % HELD;
    sender->count++;
    sender->times[place] = sender->now;
    sender->marks[place] = (uint8_t)mark;
    for (size_t at = 0; at < sizeof sender->codes[place]; at++) {
        sender->codes[place][at] = code[at];
    }
}

static uint32_t room_of(const sender_type *sender) {
    return sender->room < MOST_BYTES ? sender->room : MOST_BYTES;
}

/* Of all the repeats, and the first `fresh` samples that wait. */
static struct draft draft_of(const sender_type *sender, uint32_t fresh) {
    const uint32_t least_bytes = IS_PADDED ? room_of(sender) : 0;
    const struct draft draft = {sender, sender->repeats, fresh, CODE_BITS, least_bytes, sender->now};
    return draft;
}

static int fits(const struct draft *draft) {
    return write_frame(draft, NULL) <= room_of(draft->sender);
}

/* Lowers `*count`, which is a member of the draft, to one that fits and whose next does not, or to 0. */
static void bisect(const struct draft *draft, uint32_t *count) {
    uint32_t found = 0;
    uint32_t too_many = *count;
    while (found + 1 < too_many) {
        *count = (found + too_many) / 2;
        if (fits(draft)) {
            found = *count;
        } else {
            too_many = *count;
        }
    }
    *count = found;
}

/* Whether another sample would not fit. */
static int is_full(const sender_type *sender) {
    const uint32_t waiting = sender->count - sender->repeats;
    if (waiting == 0 || waiting >= MOST_NEW) {
        return waiting > 0;
    }
    struct draft draft = draft_of(sender, waiting);
    draft.now = last_time(&draft);
    const struct timing timing = choose_timing(&draft);
    const int order = timing.is_uneven ? best_order(&draft, timing.unit) : ALL_ZEROS;
    /* One more uneven gap is taken to cost 5 bits beyond the order of its code. */
    const uint32_t one_more = CODE_BITS + (order == ALL_ZEROS ? 0 : (uint32_t)order + 5);
    return write_form(&draft, shortest_form(&draft, timing), timing, NULL) + one_more > 8 * room_of(sender);
}

/* Uneven times, marks and an age take room. The frame then has fewer new samples, then fewer
 * repeats, and last of all a shorter code. */
size_t {{ name }}_flush(sender_type *sender, uint32_t tick, uint8_t frame[{{ prefix }}_FRAME_BYTES]) {
    advance(sender, tick);
    const uint32_t waiting = sender->count - sender->repeats;
    if (waiting == 0) {
        return 0;
    }
    struct draft draft = draft_of(sender, waiting < MOST_NEW ? waiting : MOST_NEW);
    if (!fits(&draft)) {
        bisect(&draft, &draft.fresh);
    }
    if (draft.fresh == 0) {
        draft.fresh = 1;
        bisect(&draft, &draft.repeated);
    }
    while (!fits(&draft) && draft.code_bits > FEATURE_BITS) {
        draft.code_bits -= FEATURE_BITS;
    }
    const size_t size = fits(&draft) ? write_frame(&draft, frame) : 0;
    sender->dropped += size == 0;

    sender->recent[sender->frames++] = draft.fresh;
    sender->repeats += draft.fresh;
    if (sender->frames > REPEAT) {
        forget_oldest_frame(sender);
    }
    return size;
}

size_t {{ name }}_next_frame(sender_type *sender, uint32_t tick, uint8_t frame[{{ prefix }}_FRAME_BYTES]) {
    return is_full(sender) ? {{ name }}_flush(sender, tick, frame) : 0;
}

