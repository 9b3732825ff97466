/* Makes frames of the samples in rows.bin, and prints a line of JSON for each.
 *
 * A row is the milliseconds since the row before, as a 32-bit count, and then a sample. With -DCODES
 * it has a mark and a code in place of the sample. With -DCLOCK=MILLISECONDS, the device knows the time.
 */

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "sidewire.h"

static sidewire_sender sender;
static uint8_t frame[SIDEWIRE_FRAME_BYTES];
/* It wraps early in the run. */
static uint32_t tick = UINT32_MAX - 100000;
static unsigned long rows;

static int read_all(int file, void *bytes, size_t count) {
    return read(file, bytes, count) == (ssize_t)count;
}

static void print(size_t size) {
    printf("{\"row\": %lu, \"frame\": \"", rows - 1);
    for (size_t at = 0; at < size; at++) {
        printf("%02x", frame[at]);
    }
    puts("\"}");
}

int main(void) {
    const int file = open("rows.bin", O_RDONLY);
    sidewire_start(&sender, 5, tick);
#ifdef CLOCK
    sidewire_set_clock(&sender, tick, CLOCK);
#endif
    size_t size;
    for (uint32_t gap; read_all(file, &gap, sizeof gap);) {
        uint8_t code[SIDEWIRE_CODE_BYTES];
#ifdef CODES
        uint8_t mark;
        if (!read_all(file, &mark, 1) || !read_all(file, code, sizeof code)) {
            return 1;
        }
#else
        static float x[SIDEWIRE_INPUTS];
        if (!read_all(file, x, sizeof x)) {
            return 1;
        }
        sidewire_encode(x, code);
        const sidewire_mark mark = sidewire_suspect(x);
#endif
        tick += gap;
        rows++;
        sidewire_add(&sender, tick, code, (sidewire_mark)mark);
        while ((size = sidewire_next_frame(&sender, tick, frame)) > 0) {
            print(size);
        }
    }
    while ((size = sidewire_flush(&sender, tick, frame)) > 0) {
        print(size);
    }
    return sender.dropped > 0;
}
