/* The constant table of learners. */
#ifndef FM_REGISTRY_LEARNERS_H
#define FM_REGISTRY_LEARNERS_H

#include "core/train/learner.h"

extern const fm_learner *const fm_learners[]; /* NULL-terminated */

/* Fails with a hint if no learner is called `name`. */
const fm_learner *fm_find_learner(fm_context *ctx, const char *name);
/* fm_train_config_parse() with the built-in registry. */
const fm_train_config *fm_train_config_new(fm_context *ctx, const fm_learner *learner,
                                           const fm_json *options);

/* Rows (algorithm, name, type, default, allowed, help) for `learner`, or for all if it is NULL. */
fm_json fm_list_learner_options(fm_context *ctx, const fm_learner *learner);
/* Rows (name, description, has_target, is_mergeable, supports_window), for the install script. */
fm_json fm_list_learners(fm_context *ctx);

#endif
