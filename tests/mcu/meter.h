/* Counts the instructions and the stack of a call under qemu. On the host, both are 0. */

#include <stdint.h>

#ifdef __arm__

#define SYSTICK ((volatile uint32_t *)0xE000E010)
#define PAINTED_WORDS 512
#define PAINT 0x5afe5afeu
/* With -icount shift=0, a tick is 40 instructions on the M4's board and 62.5 on the M0's. */
#ifdef __ARM_FP
#define INSTRUCTIONS_IN_TWO_TICKS 80u
#else
#define INSTRUCTIONS_IN_TWO_TICKS 125u
#endif

static inline __attribute__((always_inline)) volatile uint32_t *below_stack(void) {
    volatile uint32_t *pointer;
    __asm__ volatile("mov %0, sp" : "=r"(pointer));
    return pointer - PAINTED_WORDS;
}

static inline __attribute__((always_inline)) void start_meter(void) {
    for (int word = 0; word < PAINTED_WORDS; word++) {
        below_stack()[word] = PAINT;
    }
    SYSTICK[1] = 0xFFFFFF;
    SYSTICK[2] = 0;
    SYSTICK[0] = 5;
    while (!SYSTICK[2]) {
    }
}

/* The counter goes down, and wraps after 671 million instructions. */
static inline __attribute__((always_inline)) uint32_t instructions_used(void) {
    return (0xFFFFFF - SYSTICK[2]) * INSTRUCTIONS_IN_TWO_TICKS / 2;
}

static inline __attribute__((always_inline)) uint32_t stack_used(void) {
    uint32_t untouched = 0;
    while (untouched < PAINTED_WORDS && below_stack()[untouched] == PAINT) {
        untouched++;
    }
    return 4 * (PAINTED_WORDS - untouched);
}

#else

#define start_meter()
#define instructions_used() 0u
#define stack_used() 0u

#endif
