/*
 * The loops of the matrix product. matrix_kernels.c includes this file once per precision, with
 * `real`, `vector` and TYPED(name) defined.
 *
 * As in Goto and van de Geijn's algorithm, a panel of B stays in the L1 cache while it is
 * multiplied by all rows of A, and a tile of C stays in registers.
 */
#define LANES (sizeof(vector) / sizeof(real))
#define PANEL (TILE_VECTORS * LANES)

/* Packs the rows `depth` of the panel of B that starts at column `first`. */
static void TYPED(pack_rows)(const fm_product_job *job, fm_span depth, size_t first, real *panel)
{
    const size_t width = FM_MIN(PANEL, job->n - first), step = job->b.column_step;
    const real *weights = job->weights;
    for (size_t p = depth.begin; p < depth.end; p++, panel += PANEL) {
        const real *from = (const real *)job->b.data + p * job->b.row_step + first * step;
        const real weight = weights ? weights[p] : 1;
        if (width == PANEL && step == 1) {
            for (size_t j = 0; j < PANEL; j += LANES)
                TYPED(fm_store)(panel + j, TYPED(fm_load)(from + j) * weight);
            continue;
        }
        FM_UNROLL
        for (size_t j = 0; j < PANEL; j++)
            panel[j] = j < width ? from[j * step] * weight : 0;
    }
}

static void TYPED(pack_panel)(const fm_product_job *job, size_t first, void *panel)
{
    TYPED(pack_rows)(job, (fm_span){0, job->k}, first, panel);
}

/* Packs a transposed A by tiles, since otherwise each element would load its own cache line. */
static void TYPED(pack_transposed)(fm_matrix_view a, fm_span rows, fm_span depth, real *to)
{
    const size_t k = depth.end - depth.begin, m = rows.end - rows.begin;
    for (size_t p = 0; p < k; p++) {
        const real *from = (const real *)a.data + (depth.begin + p) * a.column_step + rows.begin;
        size_t i = 0;
        for (; i + TILE_ROWS <= m; i += TILE_ROWS)
            memcpy(to + i * k + p * TILE_ROWS, from + i, TILE_ROWS * sizeof(real));
        for (size_t r = 0; i + r < m; r++)
            to[i * k + p * TILE_ROWS + r] = from[i + r];
    }
}

FM_INLINE void TYPED(store_sums)(real *c, vector sums, real beta, size_t count)
{
    if (count >= LANES) {
        TYPED(fm_store)(c, beta == 0 ? sums : sums + beta * TYPED(fm_load)(c));
        return;
    }
    FM_UNROLL
    for (size_t j = 0; j < LANES; j++)
        if (j < count)
            c[j] = beta == 0 ? sums[j] : sums[j] + beta * c[j];
}

/*
 * `height` and n_vectors are compile-time constants. Rows beyond tile->n_rows duplicate the last
 * row, and are not stored.
 */
FM_INLINE void TYPED(multiply_tile)(const product_tile *tile, const size_t height,
                                    const size_t n_vectors)
{
    const real *a = tile->a, *b = tile->b;
    const size_t a_step = tile->a_column_step, b_step = tile->b_row_step;
    size_t offsets[NARROW_TILE_ROWS];
    vector sums[NARROW_TILE_ROWS][TILE_VECTORS];
    FM_UNROLL
    for (size_t i = 0; i < height; i++) {
        offsets[i] = FM_MIN(i, tile->n_rows - 1) * tile->a_row_step;
        FM_UNROLL
        for (size_t v = 0; v < n_vectors; v++)
            sums[i][v] = (vector){0};
    }
    if (tile->depth >= PREFETCH_DEPTH) {
        FM_UNROLL
        for (size_t i = 0; i < height; i++) {
            const real *row = (const real *)tile->c + FM_MIN(i, tile->n_rows - 1) * tile->c_stride;
            __builtin_prefetch(row, 1);
            __builtin_prefetch(row + tile->n_columns - 1, 1);
        }
    }
#pragma GCC unroll 4
    for (size_t p = tile->depth; p > 0; p--, a += a_step, b += b_step) {
        vector right[TILE_VECTORS];
        FM_UNROLL
        for (size_t v = 0; v < n_vectors; v++)
            right[v] = TYPED(fm_load)(b + v * LANES);
        FM_UNROLL
        for (size_t i = 0; i < height; i++) {
            const vector left = TYPED(fm_splat)(a[offsets[i]]);
            FM_UNROLL
            for (size_t v = 0; v < n_vectors; v++)
                sums[i][v] = TYPED(fm_fma)(left, right[v], sums[i][v]);
        }
    }
    const real alpha = (real)tile->alpha, beta = (real)tile->beta;
    const size_t rows = tile->n_rows, columns = tile->n_columns, c_stride = tile->c_stride;
    real *c = tile->c;
    FM_UNROLL
    for (size_t i = 0; i < height; i++) {
        if (i >= rows)
            break;
        FM_UNROLL
        for (size_t v = 0; v < n_vectors; v++) {
            const size_t count = v + 1 < n_vectors ? LANES : columns - v * LANES;
            TYPED(store_sums)(c + i * c_stride + v * LANES, alpha * sums[i][v], beta, count);
        }
    }
}

static __attribute__((noinline)) void TYPED(multiply_any_tile)(const product_tile *tile)
{
    const size_t n_vectors = (tile->n_columns + LANES - 1) / LANES;
    if (tile->n_rows == 1 && n_vectors == 1)
        TYPED(multiply_tile)(tile, 1, 1);
    else if (tile->n_rows == 1 && n_vectors == TILE_VECTORS)
        TYPED(multiply_tile)(tile, 1, TILE_VECTORS);
    else if (tile->n_rows > TILE_ROWS)
        TYPED(multiply_tile)(tile, NARROW_TILE_ROWS, 1);
    else if (n_vectors == 1)
        TYPED(multiply_tile)(tile, TILE_ROWS, 1);
    else if (n_vectors == 2)
        TYPED(multiply_tile)(tile, TILE_ROWS, 2);
    else
        TYPED(multiply_tile)(tile, TILE_ROWS, TILE_VECTORS);
}

/* Multiplies the range `depth` of k for the panel at column `first`. packed_a may be NULL. */
static void TYPED(multiply_panel)(const fm_product_job *job, fm_span rows, fm_span depth,
                                  size_t first, const real *packed_a)
{
    _Alignas(64) real packed_b[FM_PRODUCT_DEPTH * PANEL];
    const size_t width = FM_MIN(PANEL, job->n - first);
    product_tile tile = {.depth = depth.end - depth.begin,
                         .a_row_step = packed_a ? 1 : job->a.row_step,
                         .a_column_step = packed_a ? TILE_ROWS : job->a.column_step,
                         .b_row_step = PANEL,
                         .c_stride = job->c_stride,
                         .alpha = job->alpha,
                         .beta = depth.begin == 0 ? job->beta : 1};
    if (job->is_upper_only)
        rows.end = FM_MIN(rows.end, first + width);
    if (rows.begin >= rows.end)
        return;

    const real *panel = job->b.data;
    const bool should_pack =
        rows.end - rows.begin > TILE_ROWS && job->b.row_step > MAX_UNPACKED_STRIDE;
    if (job->b.is_packed) {
        panel += first * job->k + depth.begin * PANEL;
    } else if (job->b.column_step == 1 && width % LANES == 0 && !job->weights && !should_pack) {
        panel += depth.begin * job->b.row_step + first;
        tile.b_row_step = job->b.row_step;
    } else {
        TYPED(pack_rows)(job, depth, first, packed_b);
        panel = packed_b;
    }

    const size_t height = width <= LANES && !packed_a ? NARROW_TILE_ROWS : TILE_ROWS;
    for (size_t i = rows.begin; i < rows.end; i += height) {
        const size_t n_skipped = job->is_upper_only && i > first ? (i - first) / LANES * LANES : 0;
        tile.n_rows = FM_MIN(height, rows.end - i);
        tile.n_columns = width - n_skipped;
        tile.a = packed_a ? packed_a + (i - rows.begin) * tile.depth
                          : (const real *)job->a.data + i * tile.a_row_step +
                                depth.begin * tile.a_column_step;
        tile.b = panel + n_skipped;
        tile.c = (real *)job->c + i * job->c_stride + first + n_skipped;
        TYPED(multiply_any_tile)(&tile);
    }
}

static void TYPED(multiply_block)(fm_context *ctx, const fm_product_job *job, fm_span rows,
                                  fm_span columns)
{
    real *packed_a = NULL;
    if (job->a.row_step == 1 && job->a.column_step > MAX_UNPACKED_STRIDE &&
        columns.end - columns.begin > 2 * PANEL)
        packed_a = FM_NEW(ctx, real,
                          (rows.end - rows.begin + TILE_ROWS) * FM_MIN(job->k, FM_PRODUCT_DEPTH));
    fm_span depth = {0, 0};
    do {
        depth = (fm_span){depth.end, FM_MIN(job->k, depth.end + FM_PRODUCT_DEPTH)};
        if (packed_a)
            TYPED(pack_transposed)(job->a, rows, depth, packed_a);
        for (size_t first = columns.begin; first < columns.end; first += PANEL)
            TYPED(multiply_panel)(job, rows, depth, first, packed_a);
        fm_check_interrupts(ctx);
    } while (depth.end < job->k);
    if (packed_a)
        fm_free(ctx, packed_a);
}

static const fm_product_kernels TYPED(product_kernels) = {.element_size = sizeof(real),
                                                          .panel_width = PANEL,
                                                          .multiply = TYPED(multiply_block),
                                                          .pack = TYPED(pack_panel)};

#undef LANES
#undef PANEL
#undef real
#undef vector
#undef TYPED
