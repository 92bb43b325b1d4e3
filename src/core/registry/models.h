/* The constant tables of model kinds and transformers, and loading a stored model with them. */
#ifndef FM_REGISTRY_MODELS_H
#define FM_REGISTRY_MODELS_H

#include "core/model/model.h"

extern const fm_model_registry fm_builtin_models;

/* Copies and validates `bytes`. */
const fm_model *fm_model_load(fm_context *ctx, fm_bytes bytes);

#endif
