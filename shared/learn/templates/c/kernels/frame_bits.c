/* Fields of any width, most significant bit first. Without `bytes`, they are only counted. */
struct bits {
    uint8_t *bytes;
    uint32_t length;
};

static void put_flag(struct bits *bits, int is_set) {
    if (bits->bytes) {
        uint8_t *const byte = &bits->bytes[bits->length / 8];
        const uint32_t before = bits->length % 8 == 0 ? 0u : *byte;
        *byte = (uint8_t)(before | (is_set ? 0x80u >> bits->length % 8 : 0u));
    }
    bits->length++;
}

static void put_field(struct bits *bits, uint64_t value, uint32_t width) {
    for (; width > 0; width--) {
        put_flag(bits, (value >> (width - 1) & 1) == 1);
    }
}

/* The exponential Golomb code. No value here comes near 2^63. */
static void put_golomb(struct bits *bits, uint64_t value, uint32_t order) {
    const uint64_t shifted = value + ((uint64_t)1 << order);
    uint32_t width = order + 1;
    while (shifted >> width > 0) {
        width++;
    }
    put_field(bits, 0, width - 1 - order);
    put_field(bits, shifted, width);
}

static uint64_t zigzag(int64_t number) {
    return number < 0 ? 2 * (uint64_t)-number - 1 : 2 * (uint64_t)number;
}
