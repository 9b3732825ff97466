{%- let name = origin.name.as_str() -%}
{%- let prefix = origin.macro_prefix.as_str() -%}
/* {{ origin.mark }} from the bundle {{ origin.bundle }}. Export again instead of editing it.
 *
 * The device's half of a Sidewire model: it turns a sample into a code. It needs no heap, library
 * or set-up. The functions share one working memory, so call them from one thread, and not from an
 * interrupt.
 */

#ifndef {{ prefix }}_H
#define {{ prefix }}_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define {{ prefix }}_BUNDLE "{{ origin.bundle }}"
#define {{ prefix }}_ENCODER "{{ encoder }}"

/* The exact bytes of the weights and tables. The code's own size depends on the compiler. */
#define {{ prefix }}_FLASH_BYTES {{ flash_bytes }}
/* The exact bytes of the working memory, which is static. Once optimised, a call takes under
 * 512 bytes of stack. */
#define {{ prefix }}_RAM_BYTES {{ ram_bytes }}
/* In the trained layers, for one sample. */
#define {{ prefix }}_MULTIPLY_ADDS {{ multiply_adds }}

/* A code is packed most significant bit first. Its first so many features are a shorter code: send
 * the bytes that hold them, with the bits after them cleared. */
#define {{ prefix }}_FEATURES {{ features }}
#define {{ prefix }}_FEATURE_BITS {{ feature_bits }}
#define {{ prefix }}_CODE_BYTES {{ code_bytes }}
{%- if let Some(bits) = rung_bits %}
/* The shorter code that it was trained for. The cloud calls its features k. */
#define {{ prefix }}_RUNG_BITS {{ bits }}
#define {{ prefix }}_RUNG_FEATURES ({{ prefix }}_RUNG_BITS / {{ prefix }}_FEATURE_BITS)
{%- endif %}

/* The numbers in a sample, and where each column starts among them. They are in the units of the
 * training rows. NaN is a missing value. */
#define {{ prefix }}_INPUTS {{ inputs.width }}
{%- for column in inputs.columns %}

/* {{ column.comment }} */
#define {{ prefix }}_X_{{ column.identifier }} {{ column.start }}
{%- endfor %}

void {{ name }}_encode(const float x[{{ prefix }}_INPUTS], uint8_t code[{{ prefix }}_CODE_BYTES]);

typedef enum {
    {{ prefix }}_ORDINARY = 0,
    /* A value is missing where training had none missing, or a sound is digital silence. */
    {{ prefix }}_MISSING = 1,
    /* A value is far outside the range that training saw. A sound has no such range. */
    {{ prefix }}_OUT_OF_RANGE = 2
} {{ name }}_mark;

/* Whether a sample is unlike the training rows. It has a code all the same. */
{{ name }}_mark {{ name }}_suspect(const float x[{{ prefix }}_INPUTS]);
{%- if inputs.slots > 0 %}

/* The token of a category or an item, in the column that starts at `input`. `text` is UTF-8, spelt
 * exactly as above. Any other gives 0, which is "unknown". A program that calls it also takes
 * these bytes of flash. */
#define {{ prefix }}_SPELLING_BYTES {{ inputs.spellings.bytes }}
float {{ name }}_token(size_t input, const char *text);
{%- endif %}
{%- if inputs.has_clock %}

/* Writes a column of times. `hour` is from 0 to 24, with its fraction, and `weekday` from 0 for
 * Monday to 6, or -1 if there is no date. */
void {{ name }}_clock(float hour, int weekday, float column[11]);
{%- endif %}
{%- if let Some(ring) = inputs.ring %}

#define {{ prefix }}_CHANNELS {{ ring.channels }}
#define {{ prefix }}_WINDOW_LENGTH {{ ring.length }}
#define {{ prefix }}_WINDOW_HOP {{ ring.hop }}

/* A ring buffer of readings. It starts as zeros, as a static one does. After a gap in the readings,
 * set `seen` to 0, so that no window spans the gap. */
typedef struct {
    /* Set any columns that are not windows here. */
    float x[{{ prefix }}_INPUTS];
    /* The place of the next reading. */
    uint32_t next;
    /* A window is due when this reaches its length, and then after each hop. */
    uint32_t seen;
} {{ name }}_window;

/* Adds one reading of each channel, in the order of the columns above. It returns 1 when a window
 * is due, and `window->x` is then a sample, until the next call. */
int {{ name }}_push({{ name }}_window *window, const float reading[{{ prefix }}_CHANNELS]);
{%- endif %}
{%- if let Some(sound) = inputs.sound %}

#define {{ prefix }}_SAMPLE_RATE {{ sound.rate }}
#define {{ prefix }}_CLIP_SAMPLES {{ sound.length }}

/* Takes a clip in pieces of any size, so that it is never held. It returns how many samples it
 * took, which is fewer than `count` once the clip is full. `{{ name }}_encode` discards a clip
 * that has been begun. */
size_t {{ name }}_hear(const float *samples, size_t count);
{%- if sound.has_full_scale %}
/* 32768 is full scale. */
size_t {{ name }}_hear_pcm(const int16_t *samples, size_t count);
{%- endif %}

/* Encodes the clip, with silence for any part that was not heard, and starts the next. `others` is
 * a sample without the clip's numbers. It may be NULL if there are no other columns. */
{{ name }}_mark {{ name }}_encode_heard(const float *others, uint8_t code[{{ prefix }}_CODE_BYTES]);
{%- endif %}
{%- if let Some(offline) = offline %}

#define {{ prefix }}_OFFLINE_BITS {{ offline.code_bits }}

typedef struct {
{%- if offline.is_numeric %}
    float value;
    /* The 90% interval. */
    float low;
    float high;
{%- else %}
    /* UTF-8. */
    const char *label;
    float confidence;
{%- endif %}
} {{ name }}_answer;

/* The answer without the cloud and its side information, from the code's first
 * {{ prefix }}_OFFLINE_BITS bits. */
{{ name }}_answer {{ name }}_offline(const uint8_t code[{{ prefix }}_CODE_BYTES]);
{%- endif %}
{%- if let Some(layout) = frames %}

/* A frame of regular samples has this many new codes, and as many from each of the last so many frames. */
#define {{ prefix }}_FRAME_BYTES {{ layout.size }}
#define {{ prefix }}_FRAME_SAMPLES {{ layout.samples }}
#define {{ prefix }}_FRAME_CODE_BITS {{ layout.code_bits }}
#define {{ prefix }}_FRAME_REPEAT {{ layout.repeat }}
#define {{ prefix }}_FRAME_REPEAT_BITS {{ layout.repeat_bits }}
/* The repeats, and two frames of new samples. Past that, the oldest sample is dropped. */
#define {{ prefix }}_HELD_SAMPLES ({{ prefix }}_FRAME_SAMPLES * ({{ prefix }}_FRAME_REPEAT + 2))

/* Packs codes into frames. Keep it in memory that lasts through sleep. */
typedef struct {
    /* The most bytes in the next frame. Lower it while the data rate allows fewer, but not below 11. */
    uint32_t room;
    /* The samples that no frame has carried, or ever will. */
    uint32_t dropped;

    /* The rest is its own. Times are in milliseconds, and `now` is that of `tick`. */
    int64_t now;
    uint32_t tick;
    uint32_t boot;
    uint32_t has_clock;
    /* A ring of `count` samples from `start`: the `repeats` that were sent, and then those that wait. */
    uint32_t start;
    uint32_t count;
    uint32_t repeats;
    uint32_t first_number;
    /* The new samples in each of the last `frames`, oldest first. Their sum is `repeats`. */
    uint32_t frames;
    uint32_t recent[{{ prefix }}_FRAME_REPEAT + 1];
    int64_t times[{{ prefix }}_HELD_SAMPLES];
    uint8_t marks[{{ prefix }}_HELD_SAMPLES];
    uint8_t codes[{{ prefix }}_HELD_SAMPLES][({{ prefix }}_FRAME_CODE_BITS + 7) / 8];
} {{ name }}_sender;

/* Call it once after each reset. The lowest 3 bits of `boot` should differ from the last time's: count
 * resets in flash, or draw it at random. `tick` is any count of milliseconds that never goes back, but
 * may wrap, such as millis(). Without a timer, add the sample period to a variable. */
void {{ name }}_start({{ name }}_sender *sender, uint32_t boot, uint32_t tick);

/* Only for a link that delays frames. `milliseconds` since 1970 UTC is the time at `tick`. Each frame
 * then says its time, which takes 6 bytes. Until the first call, none does, so send none. */
void {{ name }}_set_clock({{ name }}_sender *sender, uint32_t tick, int64_t milliseconds);

/* Adds a sample that was taken at `tick`. */
void {{ name }}_add({{ name }}_sender *sender, uint32_t tick, const uint8_t *code, {{ name }}_mark mark);

/* Writes a frame if one is full, and returns its bytes, or else 0. Call it after each sample, until it
 * returns 0. Send the frame at once: the cloud reckons its samples' times from when it is sent. While
 * the radio is busy, do not call it, and the samples wait. */
size_t {{ name }}_next_frame({{ name }}_sender *sender, uint32_t tick, uint8_t frame[{{ prefix }}_FRAME_BYTES]);

/* The same, for a frame that is not full. It returns 0 once no sample waits. */
size_t {{ name }}_flush({{ name }}_sender *sender, uint32_t tick, uint8_t frame[{{ prefix }}_FRAME_BYTES]);
{%- endif %}

/* Encodes known samples, and returns how many gave a wrong code. Run it once on a new board or
 * compiler. It is in a file of its own, which a product can leave out. */
int {{ name }}_self_test(void);

#ifdef __cplusplus
}
#endif

#endif

