/* Starts a bare-metal program under qemu. It prints and reads files by semihosting. */

#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

/* The linker script places these. */
extern uint32_t _sdata[], _edata[], _ldata[], _sbss[], _ebss[], _stack[];

extern int main(void);
extern void initialise_monitor_handles(void);

void _fini(void) {}

static void fault(void) {
    _exit(99);
}

void reset(void) {
#ifdef __ARM_FP
    /* The FPU is off at reset. */
    *(volatile uint32_t *)0xE000ED88 |= 0xFu << 20;
    __asm__ volatile("dsb; isb");
#endif
    for (uint32_t *from = _ldata, *to = _sdata; to != _edata;) {
        *to++ = *from++;
    }
    for (uint32_t *to = _sbss; to != _ebss;) {
        *to++ = 0;
    }
    initialise_monitor_handles();
    exit(main());
}

__attribute__((section(".vectors"), used)) static const struct {
    uint32_t *stack;
    void (*handlers[3])(void);
} vectors = {_stack, {reset, fault, fault}};
