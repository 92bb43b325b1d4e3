/* The model kind that applies a list of stages and scores the result with its only child. */
#ifndef FM_COMPOSITE_PIPELINE_H
#define FM_COMPOSITE_PIPELINE_H

#include "core/model/model.h"

extern const fm_model_kind fm_pipeline_kind;

#endif
