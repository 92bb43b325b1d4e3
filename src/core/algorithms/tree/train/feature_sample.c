/* Draws the features that the search of one node considers. */
#include "core/algorithms/tree/train/feature_sample.h"

#include "core/base/random.h"

static void swap_features(int32_t *features, int32_t a, int32_t b)
{
    int32_t first = features[a];
    features[a] = features[b];
    features[b] = first;
}

/* Extends the sample to `count` features, by a partial Fisher-Yates shuffle. */
static void shuffle_features(const fm_grower *grower, fm_split_search *search, int32_t count)
{
    FM_ASSERT(search->n_sampled <= count && count <= grower->table->n_features);
    int32_t n_features = grower->table->n_features;
    uint64_t seed = grower->node_states[search->node].seed;
    for (int32_t i = search->n_sampled; grower->config.max_features < n_features && i < count;
         i++) {
        uint64_t bits = fm_random(seed, (uint64_t)i + 2); /* 0 and 1 are the children's seeds */
        search->swap_indexes[i] = i + (int32_t)fm_random_to_index(bits, (uint64_t)(n_features - i));
        swap_features(search->features, i, search->swap_indexes[i]);
        search->feature_ranks[search->features[i]] = i;
    }
    search->n_sampled = count;
}

void fm_reset_feature_sample(const fm_grower *grower, fm_split_search *search)
{
    if (grower->config.max_features >= grower->table->n_features || grower->table->sparse)
        return;
    for (int32_t i = search->n_sampled - 1; i >= 0; i--) {
        search->feature_ranks[search->features[i]] = FM_NOT_SAMPLED;
        swap_features(search->features, i, search->swap_indexes[i]);
    }
}

static void add_ranked_features(fm_split_search *search, const int32_t *features, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        bool is_sampled = fm_is_feature_sampled(search, features[i]);
        search->feature_ranks[features[i]] =
            is_sampled ? fm_compute_feature_rank(search, features[i]) : FM_NOT_SAMPLED;
        search->features[search->n_sampled] = features[i];
        search->n_sampled += is_sampled;
    }
}

/* Moves the rank range on to `end_rank`, and appends its dense features to the sample. */
static void advance_rank_range(const fm_grower *grower, fm_split_search *search, uint64_t end_rank)
{
    const fm_grower_workspace *workspace = grower->workspace;
    search->first_rank = search->end_rank;
    search->end_rank = (uint32_t)FM_MIN(end_rank, FM_N_RANKS);
    add_ranked_features(search, workspace->narrow_features, workspace->n_narrow);
    add_ranked_features(search, workspace->wide_features, workspace->n_wide);
}

void fm_sample_features(const fm_grower *grower, fm_split_search *search)
{
    int32_t n_features = grower->table->n_features, max_features = grower->config.max_features;
    search->n_sampled = 0;
    if (!grower->table->sparse) {
        shuffle_features(grower, search, max_features);
        return;
    }
    search->has_random_ranks = max_features < n_features;
    search->rank_seed = (uint32_t)fm_random(grower->node_states[search->node].seed, 2);
    search->end_rank = 0;
    advance_rank_range(grower, search, (uint64_t)max_features * FM_N_RANKS / (uint64_t)n_features);
}

bool fm_extend_feature_sample(const fm_grower *grower, fm_split_search *search)
{
    if (grower->table->sparse ? search->end_rank == FM_N_RANKS
                              : search->n_sampled == grower->table->n_features)
        return false;
    if (grower->table->sparse)
        advance_rank_range(grower, search, 2 * (uint64_t)search->end_rank);
    else
        shuffle_features(grower, search, search->n_sampled + 1);
    return true;
}
