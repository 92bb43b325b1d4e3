/* Macros that expand to the initializers of a 256-entry constant lookup table. */
#ifndef FM_TREE_TRAIN_BYTE_TABLE_H
#define FM_TREE_TRAIN_BYTE_TABLE_H

/* EACH_BYTE(f) is f(0), f(1), ..., f(255). */
#define EACH_OF_4(f, i) f(i), f((i) + 1), f((i) + 2), f((i) + 3)
#define EACH_OF_16(f, i)                                                                           \
    EACH_OF_4(f, i), EACH_OF_4(f, (i) + 4), EACH_OF_4(f, (i) + 8), EACH_OF_4(f, (i) + 12)
#define EACH_OF_64(f, i)                                                                           \
    EACH_OF_16(f, i), EACH_OF_16(f, (i) + 16), EACH_OF_16(f, (i) + 32), EACH_OF_16(f, (i) + 48)
#define EACH_BYTE(f) EACH_OF_64(f, 0), EACH_OF_64(f, 64), EACH_OF_64(f, 128), EACH_OF_64(f, 192)

#endif
