/* Runs an exported model on the 32-bit numbers in rows.bin, and prints a line of JSON for each sample.
 *
 * The file holds whole samples. With -DREADINGS it holds readings, which go through the ring buffer.
 * With -DPIECES a clip, which must be the first column, is heard in uneven pieces.
 */

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "meter.h"
#include "sidewire.h"

static int file;

static int read_numbers(float *numbers, size_t count) {
    return read(file, numbers, count * sizeof *numbers) == (ssize_t)(count * sizeof *numbers);
}

#ifdef READINGS

static sidewire_window window;

static const float *next_sample(void) {
    float reading[SIDEWIRE_CHANNELS];
    while (read_numbers(reading, SIDEWIRE_CHANNELS)) {
        if (sidewire_push(&window, reading)) {
            return window.x;
        }
    }
    return NULL;
}

#else

static const float *next_sample(void) {
    static float x[SIDEWIRE_INPUTS];
    return read_numbers(x, SIDEWIRE_INPUTS) ? x : NULL;
}

#endif

int main(void) {
    file = open("rows.bin", O_RDONLY);
    if (file < 0 || sidewire_self_test() != 0) {
        puts(file < 0 ? "rows.bin cannot be read" : "the self-test failed");
        return 1;
    }
    for (const float *x = next_sample(); x; x = next_sample()) {
        uint8_t code[SIDEWIRE_CODE_BYTES];
#ifdef PIECES
        start_meter();
        /* Silence at the end is left out, as when a sound ends early. */
        size_t length = SIDEWIRE_CLIP_SAMPLES;
        while (length > 0 && x[length - 1] == 0.0f) {
            length--;
        }
        for (size_t heard = 0; heard < length;) {
            const size_t piece = 1 + heard % 300;
            heard += sidewire_hear(x + heard, piece < length - heard ? piece : length - heard);
        }
        const sidewire_mark mark = sidewire_encode_heard(x + SIDEWIRE_CLIP_SAMPLES, code);
#else
        const sidewire_mark mark = sidewire_suspect(x);
        start_meter();
        sidewire_encode(x, code);
#endif
        const unsigned long instructions = instructions_used();
        const unsigned long stack = stack_used();

        printf("{\"instructions\": %lu, \"stack\": %lu, \"mark\": %d, \"code\": \"", instructions,
               stack, (int)mark);
        for (size_t at = 0; at < SIDEWIRE_CODE_BYTES; at++) {
            printf("%02x", code[at]);
        }
        puts("\"}");
    }
    return 0;
}
