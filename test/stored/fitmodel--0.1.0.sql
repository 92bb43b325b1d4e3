\echo Use "CREATE EXTENSION fitmodel" to load this file. \quit

-- The extension is trusted, so this script runs as a superuser. Every name that a function body
-- or a query looks up later is qualified, or found under a fixed search_path.

-- Declares a C function twice: of a model's bytes, and of the name of a stored one. `arguments`
-- follow the model. It is IMMUTABLE of bytes unless it also reads a table.
CREATE PROCEDURE _ml_declare(name text, arguments text, traits text, purpose text, symbol text DEFAULT NULL)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    signature text;
    model text;
BEGIN
    FOREACH model IN ARRAY ARRAY['bytea', 'text'] LOOP
        signature := format('%s(%s)', name, concat_ws(', ', 'model ' || model, nullif(arguments, '')));
        EXECUTE format('CREATE FUNCTION @extschema@.%s %s %s LANGUAGE c AS %L, %L', signature, traits,
                       CASE WHEN model = 'text' OR arguments ~ 'regclass' THEN 'STABLE' ELSE 'IMMUTABLE' END,
                       'MODULE_PATHNAME', coalesce(symbol, name));
        EXECUTE format('COMMENT ON FUNCTION @extschema@.%s IS %L',
                       regexp_replace(signature, ' DEFAULT [^,)]+', '', 'g'), purpose);
    END LOOP;
END
$$;

-- Training

CREATE FUNCTION _ml_train_final(internal) RETURNS bytea
    AS 'MODULE_PATHNAME', 'fmpg_train_final' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION _ml_partial_final(internal) RETURNS bytea
    AS 'MODULE_PATHNAME', 'fmpg_partial_final' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION _ml_combine_support(internal) RETURNS internal
    AS 'MODULE_PATHNAME', 'fmpg_combine_support' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION _ml_train_combine(internal, internal) RETURNS internal
    AS 'MODULE_PATHNAME', 'fmpg_train_combine' LANGUAGE c IMMUTABLE PARALLEL SAFE
    SUPPORT _ml_combine_support;
CREATE FUNCTION _ml_train_serialize(internal) RETURNS bytea
    AS 'MODULE_PATHNAME', 'fmpg_train_serialize' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION _ml_train_deserialize(bytea, internal) RETURNS internal
    AS 'MODULE_PATHNAME', 'fmpg_train_deserialize' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION _ml_merge_step(internal, bytea) RETURNS internal
    AS 'MODULE_PATHNAME', 'fmpg_merge_step' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION _ml_train_final IS 'internal: trains on a group''s state';
COMMENT ON FUNCTION _ml_partial_final IS 'internal: gives a group''s state as bytes';
COMMENT ON FUNCTION _ml_combine_support IS 'internal: keeps states of rows out of parallel plans';
COMMENT ON FUNCTION _ml_train_combine IS 'internal: merges the states of parallel workers';
COMMENT ON FUNCTION _ml_train_serialize IS 'internal: sends a parallel worker''s state';
COMMENT ON FUNCTION _ml_train_deserialize IS 'internal: receives a parallel worker''s state';
COMMENT ON FUNCTION _ml_merge_step IS 'internal: adds a state to ml_merge';

-- An aggregate takes no defaults, so each learner is declared once per shape and arity. SSPACE is
-- a group's share of work_mem; fitmodel.max_memory counts its rows.
DO $$
DECLARE
    learner record;
    shape record;
    merging CONSTANT text := 'COMBINEFUNC = @extschema@._ml_train_combine, '
        'SERIALFUNC = @extschema@._ml_train_serialize, '
        'DESERIALFUNC = @extschema@._ml_train_deserialize, SSPACE = 256';
BEGIN
    FOR learner IN
        SELECT * FROM (VALUES
            ('linear', true, true, 'linear regression'),
            ('logistic', false, false, 'logistic regression'),
            ('svm', false, false, 'a support vector machine'),
            ('tree', false, false, 'a decision tree'),
            ('forest', false, false, 'a random forest'),
            ('boosting', false, false, 'gradient-boosted trees'),
            ('knn', false, false, 'nearest neighbours'),
            ('bayes', true, false, 'naive Bayes, LDA or QDA'),
            ('pca', true, true, 'principal components')
        ) AS l (name, streams, serves_windows, what)
    LOOP
        FOR shape IN
            SELECT * FROM (VALUES
                (false, 'row', '"row" record, target text'),
                (false, 'row', '"row" record, target text, options jsonb'),
                (false, 'array', 'y "any", x anyarray'),
                (false, 'array', 'y "any", x anyarray, options jsonb'),
                (false, 'array', 'y "any", x anyarray, options jsonb, weight float8'),
                (true, 'row', '"row" record'),
                (true, 'row', '"row" record, options jsonb'),
                (true, 'array', 'x anyarray'),
                (true, 'array', 'x anyarray, options jsonb'),
                (true, 'array', 'x anyarray, options jsonb, weight float8')
            ) AS s (without_target, reader, arguments)
            WHERE s.without_target = (learner.name = 'pca')
        LOOP
            EXECUTE pg_catalog.format($sql$
                CREATE FUNCTION @extschema@._ml_step_%1$s(internal, %2$s) RETURNS internal
                    AS 'MODULE_PATHNAME', 'fmpg_train_%3$s' LANGUAGE c IMMUTABLE PARALLEL SAFE;
                COMMENT ON FUNCTION @extschema@._ml_step_%1$s(internal, %2$s)
                    IS 'internal: adds a row to ml_train_%1$s';
                CREATE AGGREGATE @extschema@.ml_train_%1$s(%2$s) (
                    SFUNC = @extschema@._ml_step_%1$s, STYPE = internal, PARALLEL = SAFE, %4$s,
                    FINALFUNC = @extschema@._ml_train_final, FINALFUNC_MODIFY = %5$s);
                COMMENT ON AGGREGATE @extschema@.ml_train_%1$s(%2$s) IS 'fits %6$s'
                $sql$, learner.name, shape.arguments, shape.reader,
                CASE WHEN learner.streams THEN merging ELSE 'SSPACE = 2048' END,
                CASE WHEN learner.serves_windows THEN 'READ_ONLY' ELSE 'READ_WRITE' END,
                learner.what);
            CONTINUE WHEN NOT learner.streams;
            EXECUTE pg_catalog.format($sql$
                CREATE AGGREGATE @extschema@.ml_partial_%1$s(%2$s) (
                    SFUNC = @extschema@._ml_step_%1$s, STYPE = internal, PARALLEL = SAFE, %3$s,
                    FINALFUNC = @extschema@._ml_partial_final);
                COMMENT ON AGGREGATE @extschema@.ml_partial_%1$s(%2$s)
                    IS 'summarises rows for %4$s, as a state for ml_merge and ml_finish'
                $sql$, learner.name, shape.arguments, merging, learner.what);
        END LOOP;
    END LOOP;
END
$$;

CREATE AGGREGATE ml_merge(state bytea) (
    SFUNC = _ml_merge_step, STYPE = internal, FINALFUNC = _ml_partial_final, PARALLEL = SAFE,
    COMBINEFUNC = _ml_train_combine, SERIALFUNC = _ml_train_serialize,
    DESERIALFUNC = _ml_train_deserialize, SSPACE = 256);
COMMENT ON AGGREGATE ml_merge(bytea) IS 'merges the states of ml_partial aggregates into one';

CREATE FUNCTION ml_finish(state bytea) RETURNS bytea
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION ml_finish IS 'the model of a state''s rows';

CREATE FUNCTION ml_options(algorithm text DEFAULT NULL)
    RETURNS TABLE (algorithm text, name text, type text, default_value text, allowed text, help text)
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE PARALLEL SAFE ROWS 30;
COMMENT ON FUNCTION ml_options IS 'the options of one learner, or of all';

-- Scoring

CREATE FUNCTION _ml_score_support(internal) RETURNS internal
    AS 'MODULE_PATHNAME', 'fmpg_score_support' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION _ml_score_support IS 'internal: lets the planner pass a row as its columns';

CALL _ml_declare('ml_predict', 'x "any"',
    'RETURNS float8 STRICT PARALLEL SAFE COST 10 SUPPORT @extschema@._ml_score_support',
    'the predicted value, or the probability of the positive class');
CALL _ml_declare('ml_classify', 'x "any"',
    'RETURNS text STRICT PARALLEL SAFE COST 10 SUPPORT @extschema@._ml_score_support',
    'the most probable label');
CALL _ml_declare('ml_classify', 'x "any", type anyelement',
    'RETURNS anyelement PARALLEL SAFE COST 10 SUPPORT @extschema@._ml_score_support',
    'the most probable label, as the type of the third argument');
CALL _ml_declare('ml_proba', 'x "any"',
    'RETURNS float8[] STRICT PARALLEL SAFE COST 10 SUPPORT @extschema@._ml_score_support',
    'the probability of each of ml_classes()');
CALL _ml_declare('ml_proba', 'x "any", label text',
    'RETURNS float8 STRICT PARALLEL SAFE COST 10 SUPPORT @extschema@._ml_score_support',
    'the probability of one label');
CALL _ml_declare('ml_decision', 'x "any"',
    'RETURNS float8 STRICT PARALLEL SAFE COST 10 SUPPORT @extschema@._ml_score_support',
    'the raw score: log-odds, margin or log rate');
CALL _ml_declare('ml_decision', 'x "any", label text',
    'RETURNS float8 STRICT PARALLEL SAFE COST 10 SUPPORT @extschema@._ml_score_support',
    'the raw score of one label');
CALL _ml_declare('ml_decide', 'x "any", costs jsonb',
    'RETURNS text STRICT PARALLEL SAFE COST 10 SUPPORT @extschema@._ml_score_support',
    'the label of least expected cost');
CALL _ml_declare('_ml_score',
    'function text, result anyelement, extra "any", names text[], VARIADIC columns "any"',
    'RETURNS anyelement PARALLEL SAFE COST 10',
    'internal: a scoring function on a row''s columns', 'fmpg_score_columns');

CALL _ml_declare('ml_predict_batch', 'x "any"', 'RETURNS float8 WINDOW PARALLEL SAFE',
    'ml_predict, computed a block of rows at a time on threads');
CALL _ml_declare('ml_classify_batch', 'x "any"', 'RETURNS text WINDOW PARALLEL SAFE',
    'ml_classify, computed a block of rows at a time on threads');

CALL _ml_declare('ml_interval', 'x "any", OUT low float8, OUT high float8', 'STRICT PARALLEL SAFE',
    'the 95% prediction interval of a least-squares model');
CALL _ml_declare('ml_interval', 'x "any", level float8, OUT low float8, OUT high float8',
    'STRICT PARALLEL SAFE',
    'the prediction interval of a least-squares model, at a level between 0 and 1');
CALL _ml_declare('ml_transform', 'x "any"', 'RETURNS float8[] STRICT PARALLEL SAFE COST 20',
    'the principal components of a row', 'fmpg_transform');
CALL _ml_declare('ml_inverse_transform', 'z float8[]',
    'RETURNS float8[] STRICT PARALLEL SAFE COST 20',
    'the terms that these principal components stand for, in their own units', 'fmpg_inverse_transform');
CALL _ml_declare('ml_neighbors', 'x "any"',
    'RETURNS TABLE (rank integer, distance float8, target text) STRICT PARALLEL SAFE COST 1000 ROWS 5',
    'the training rows of a knn model that are nearest to x', 'fmpg_neighbors');
CALL _ml_declare('ml_explain', 'x "any"',
    'RETURNS TABLE (class text, feature text, value text, '
    'contribution float8) PARALLEL SAFE COST 200 ROWS 10',
    'what each column adds to a model''s score for a row, largest first, and then the baseline');

-- The catalog

CREATE TABLE ml_models (
    name text NOT NULL,
    version integer NOT NULL CHECK (version > 0),
    active boolean NOT NULL DEFAULT false,
    model bytea NOT NULL,
    algorithm text,
    metrics jsonb,
    comment text,
    created_at timestamptz NOT NULL DEFAULT pg_catalog.now(),
    created_by text NOT NULL DEFAULT CURRENT_USER,
    PRIMARY KEY (name, version)
);
CREATE UNIQUE INDEX ml_models_active ON ml_models (name) WHERE active;
-- Models hardly compress, and a TOAST pointer is the quickest way to know one again.
ALTER TABLE ml_models ALTER model SET STORAGE EXTERNAL;
SELECT pg_catalog.pg_extension_config_dump('ml_models', '');
COMMENT ON TABLE ml_models IS 'stored models; the active version of a name is the one that scores';

-- Not TRIGGER: a trigger would run its owner's code as whoever saves a model.
REVOKE ALL ON ml_models FROM PUBLIC;
GRANT SELECT, INSERT, UPDATE, DELETE ON ml_models TO @extowner@, pg_database_owner
    WITH GRANT OPTION;

CREATE FUNCTION ml_model(name text, version integer DEFAULT NULL) RETURNS bytea
    AS 'MODULE_PATHNAME' LANGUAGE c STABLE PARALLEL SAFE;
COMMENT ON FUNCTION ml_model IS 'a stored model: the active version, or the given one';

-- This only refuses early and with a hint: the statements that follow check the rights themselves.
CREATE FUNCTION _ml_check_change(name text, privileges text[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    privilege text;
BEGIN
    IF name IS NULL OR name = '' OR octet_length(name) > 1000 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'a model needs a name of 1 to 1000 bytes',
            HINT = 'Pass one as the first argument.';
    ELSIF current_setting('transaction_read_only')::boolean THEN
        RAISE read_only_sql_transaction USING
            MESSAGE = format('cannot change model "%s" in a read-only transaction', name),
            HINT = 'Run this on the primary. The ml_train aggregates fit a model without storing it.';
    END IF;
    FOREACH privilege IN ARRAY privileges LOOP
        IF NOT has_any_column_privilege('@extschema@.ml_models', privilege) THEN
            RAISE insufficient_privilege USING MESSAGE = 'permission denied for table ml_models',
                HINT = format('The database''s owner can run: GRANT %s ON ml_models TO %I',
                              array_to_string(privileges, ', '), current_user);
        END IF;
    END LOOP;
END
$$;
COMMENT ON FUNCTION _ml_check_change IS 'internal: raises if the caller could not change a model of this name';

-- Changes to one name take turns at its active row. A row lock takes no shared memory, so one
-- transaction may save any number of names.
CREATE FUNCTION _ml_lock(name text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
BEGIN
    -- After a wait, another row may be the active one.
    FOR attempt IN 1..1000 LOOP
        PERFORM FROM @extschema@.ml_models m WHERE m.name = name AND m.active FOR UPDATE;
        IF FOUND OR NOT EXISTS (SELECT FROM @extschema@.ml_models m WHERE m.name = name AND m.active) THEN
            RETURN;
        END IF;
    END LOOP;
    RAISE insufficient_privilege USING MESSAGE = format('permission denied to change model "%s"', name),
        HINT = 'Check the row-level security policies of ml_models.';
END
$$;
COMMENT ON FUNCTION _ml_lock IS 'internal: locks a model''s name until the transaction ends';

CREATE FUNCTION ml_save(name text, model bytea, comment text DEFAULT NULL, metrics jsonb DEFAULT NULL)
RETURNS integer LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    algorithm text := @extschema@.ml_describe(model) ->> 'algorithm';
    saved integer;
BEGIN
    IF model IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = 'the model to save is NULL',
            HINT = 'An ml_train aggregate gives NULL when it has no usable rows.';
    END IF;
    PERFORM @extschema@._ml_check_change(name, '{SELECT,INSERT,UPDATE}');
    -- A name's first version has no row to lock, so that save may lose a race and go again. Under a
    -- snapshot that hides the winner, ON CONFLICT raises a serialization failure.
    FOR attempt IN 1..100 LOOP
        PERFORM @extschema@._ml_lock(name);
        UPDATE @extschema@.ml_models m SET active = false WHERE m.name = name AND m.active;
        INSERT INTO @extschema@.ml_models AS new (name, version, active, model, algorithm, metrics, comment)
        SELECT name, coalesce(max(m.version), 0) + 1, true, model, algorithm, metrics, comment
        FROM @extschema@.ml_models m WHERE m.name = name
        ON CONFLICT DO NOTHING RETURNING new.version INTO saved;
        IF FOUND THEN
            RETURN saved;
        END IF;
    END LOOP;
    RAISE unique_violation USING MESSAGE = format('model "%s" has versions that are hidden', name),
        HINT = 'Choose another name, or check the row-level security policies of ml_models.';
END
$$;
COMMENT ON FUNCTION ml_save IS 'stores the next version of a name, makes it active and returns its number';

CREATE FUNCTION ml_activate(name text, version integer) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
BEGIN
    PERFORM @extschema@._ml_check_change(name, '{SELECT,UPDATE}');
    PERFORM @extschema@._ml_lock(name);
    IF version IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = 'the version to activate is NULL',
            HINT = 'SELECT name, version FROM ml_models lists them.';
    END IF;
    PERFORM @extschema@.ml_model(name, version) IS NULL; -- raises if there is none
    UPDATE @extschema@.ml_models m SET active = false WHERE m.name = name AND m.active;
    UPDATE @extschema@.ml_models m SET active = true WHERE m.name = name AND m.version = version;
END
$$;
COMMENT ON FUNCTION ml_activate IS 'makes a version the one that scores: a promotion or a rollback';

CREATE FUNCTION ml_drop(name text, version integer DEFAULT NULL) RETURNS integer
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    dropped integer;
    was_active boolean;
BEGIN
    PERFORM @extschema@._ml_check_change(name, '{SELECT,UPDATE}');
    PERFORM @extschema@._ml_lock(name);
    WITH gone AS (
        DELETE FROM @extschema@.ml_models m
        WHERE m.name = name AND (version IS NULL OR m.version = version) RETURNING m.active)
    SELECT count(*), bool_or(gone.active) INTO dropped, was_active FROM gone;
    IF dropped = 0 THEN
        PERFORM @extschema@.ml_model(name, version) IS NULL; -- raises if there is none
        RAISE insufficient_privilege USING MESSAGE = format('permission denied to drop model "%s"', name),
            HINT = 'Check the row-level security policies of ml_models.';
    ELSIF was_active AND EXISTS (SELECT FROM @extschema@.ml_models m WHERE m.name = name) THEN
        RAISE object_in_use USING
            MESSAGE = format('version %s of model "%s" is active', version, name),
            HINT = 'Activate another version first, or drop them all with ml_drop(name).';
    END IF;
    RETURN dropped;
END
$$;
COMMENT ON FUNCTION ml_drop IS 'deletes one version of a name, or all, and returns how many';

CREATE FUNCTION ml_fit(name text, source regclass, target text, algorithm text DEFAULT 'boosting',
                       options jsonb DEFAULT '{}', holdout float8 DEFAULT 0.2,
                       group_by text DEFAULT NULL, order_by text DEFAULT NULL)
    RETURNS TABLE (name text, version integer, algorithm text, rows bigint, metrics jsonb)
    AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE ROWS 1;
COMMENT ON FUNCTION ml_fit IS 'measures a learner on held-out rows, trains it on all rows and saves it';

-- What a shard computes for ml_fit

CREATE FUNCTION _ml_shard_step(state bytea, request bytea, VARIADIC columns "any") RETURNS bytea
    AS 'MODULE_PATHNAME', 'fmpg_shard_step' LANGUAGE c IMMUTABLE;
CREATE FUNCTION _ml_shard_row_step(state bytea, request bytea, columns record) RETURNS bytea
    AS 'MODULE_PATHNAME', 'fmpg_shard_row_step' LANGUAGE c IMMUTABLE;
COMMENT ON FUNCTION _ml_shard_step IS 'internal: adds a row to _ml_shard';
COMMENT ON FUNCTION _ml_shard_row_step IS 'internal: adds a row to _ml_shard_row';

CREATE AGGREGATE _ml_shard(request bytea, VARIADIC columns "any") (
    SFUNC = _ml_shard_step, STYPE = bytea);
CREATE AGGREGATE _ml_shard_row(request bytea, columns record) (
    SFUNC = _ml_shard_row_step, STYPE = bytea, COMBINEFUNC = pg_catalog.byteacat);
COMMENT ON AGGREGATE _ml_shard(bytea, VARIADIC "any") IS 'internal: a postgres_fdw shard''s answer';
COMMENT ON AGGREGATE _ml_shard_row(bytea, record) IS 'internal: a Citus shard''s answer';

-- Metrics and curves

CREATE TYPE ml_confusion_cell AS (actual text, predicted text, count float8);
CREATE TYPE ml_class_score AS (class text, precision float8, recall float8, f1 float8, support float8);
CREATE TYPE ml_roc_point AS (threshold float8, fpr float8, tpr float8, area float8);
CREATE TYPE ml_pr_point AS (threshold float8, recall float8, precision float8, area float8);
CREATE TYPE ml_calibration_bin AS (low float8, high float8, predicted float8, observed float8, count float8);
CREATE TYPE ml_lift_point AS (share float8, threshold float8, gain float8, lift float8);
CREATE TYPE ml_residual_point AS (predicted float8, actual float8, residual float8);

COMMENT ON TYPE ml_confusion_cell IS 'an element of ml_confusion(): the rows with one actual and one predicted label';
COMMENT ON TYPE ml_class_score IS 'an element of ml_class_report(): one class against the rest, or an average';
COMMENT ON TYPE ml_roc_point IS 'an element of ml_roc_curve(): the false and true positive rates at a threshold, and the area so far';
COMMENT ON TYPE ml_pr_point IS 'an element of ml_pr_curve(): recall and precision at a threshold, and the area so far';
COMMENT ON TYPE ml_calibration_bin IS 'an element of ml_calibration(): the mean probability and the positive share in (low, high]';
COMMENT ON TYPE ml_lift_point IS 'an element of ml_lift(): the share of all positives among the top-scoring share of the rows';
COMMENT ON TYPE ml_residual_point IS 'an element of ml_residuals(): one row, with actual less predicted';

-- An aggregate takes no default, so each is declared with and without a weight, from this table.
-- `adds` names its transition function and `removes` the inverse. `state` is `sums` (of fixed size)
-- or `tally`. A support function _ml_metric_NAME is the C function fmpg_metric_NAME.
DO $declare$
DECLARE
    metric record;
    support record;
    weight pg_catalog.text;
    arguments pg_catalog.text;
    signature pg_catalog.text;
BEGIN
    FOR metric IN SELECT * FROM (VALUES
        ('auc', 'score', 'tally', 'score', 'float8', 'area under the ROC curve, exact under ties'),
        ('pr_auc', 'score', 'tally', 'score', 'float8', 'average precision: the area under the precision-recall steps'),
        ('log_loss', 'probability', 'sums', 'sums', 'float8', 'mean negative log of the probability given to the actual class'),
        ('brier', 'probability', 'sums', 'sums', 'float8', 'mean squared error of the probability of the positive class'),
        ('hinge_loss', 'margin', 'sums', 'sums', 'float8', 'mean hinge loss of a margin, as from ml_decision()'),
        ('accuracy', 'match', 'sums', 'sums', 'float8', 'share of rows whose predicted label is the actual one'),
        ('precision', 'decision', 'sums', 'sums', 'float8', 'share of the predicted positives that are positive'),
        ('recall', 'decision', 'sums', 'sums', 'float8', 'share of the positives that are predicted positive'),
        ('f1', 'decision', 'sums', 'sums', 'float8', 'harmonic mean of precision and recall'),
        ('mse', 'value', 'sums', 'sums', 'float8', 'mean squared error'),
        ('rmse', 'value', 'sums', 'sums', 'float8', 'root mean squared error'),
        ('mae', 'value', 'sums', 'sums', 'float8', 'mean absolute error'),
        ('mape', 'value', 'sums', 'sums', 'float8', 'mean absolute error as a share of the actual value'),
        ('r2', 'value', 'sums', 'sums', 'float8', 'share of the variance of the actual values that is explained'),
        ('confusion', 'labels', 'tally', NULL, 'ml_confusion_cell[]', 'confusion matrix'),
        ('class_report', 'labels', 'tally', NULL, 'ml_class_score[]', 'precision, recall and F1 of each class, with their averages'),
        ('roc_curve', 'score', 'tally', NULL, 'ml_roc_point[]', 'ROC curve, of at most 1000 points'),
        ('pr_curve', 'score', 'tally', NULL, 'ml_pr_point[]', 'precision-recall curve, of at most 1000 points'),
        ('calibration', 'forecast', 'tally', NULL, 'ml_calibration_bin[]', 'predicted and observed rates in ten bins of probability'),
        ('lift', 'score', 'tally', NULL, 'ml_lift_point[]', 'cumulative gain and lift at each percent of the rows'),
        ('residuals', 'residual', 'tally', NULL, 'ml_residual_point[]', 'residuals of at most 1000 rows, both extremes included'),
        ('evaluate', 'row', 'tally', 'row', 'jsonb', 'every metric that fits a model''s task, on rows that hold its target')
    ) AS metrics (name, adds, state, removes, result, purpose)
    LOOP
        FOREACH arguments IN ARRAY CASE WHEN metric.adds OPERATOR(pg_catalog.=) 'row'
            THEN ARRAY['model bytea, x "any"', 'model text, x "any"']
            ELSE ARRAY['actual "any", predicted "any"'] END
        LOOP
            FOREACH weight IN ARRAY ARRAY['', ', weight float8'] LOOP
                signature := pg_catalog.concat(arguments, weight);
                FOR support IN SELECT * FROM (VALUES
                    (pg_catalog.concat('add_', metric.adds), pg_catalog.concat('internal, ', signature), 'internal', '', true),
                    (pg_catalog.concat('remove_', metric.removes), pg_catalog.concat('internal, ', signature), 'internal', '', metric.removes IS NOT NULL),
                    (pg_catalog.concat('combine_', metric.state), 'internal, internal', 'internal', '', true),
                    (pg_catalog.concat('send_', metric.state), 'internal', 'bytea', 'STRICT', true),
                    ('receive', 'bytea, internal', 'internal', 'STRICT', true),
                    (metric.name, 'internal', metric.result, 'STRICT', true)
                ) AS supports (name, arguments, result, strictness, needed) WHERE needed
                LOOP
                    EXECUTE pg_catalog.format($$
                        CREATE OR REPLACE FUNCTION _ml_metric_%1$s(%2$s) RETURNS %3$s
                        AS 'MODULE_PATHNAME', 'fmpg_metric_%1$s' LANGUAGE c %4$s %5$s PARALLEL SAFE;
                        COMMENT ON FUNCTION _ml_metric_%1$s(%2$s) IS 'internal: a step of the metric aggregates'$$,
                        support.name, support.arguments, support.result, support.strictness,
                        CASE WHEN support.arguments OPERATOR(pg_catalog.~) 'model text' THEN 'STABLE' ELSE 'IMMUTABLE' END);
                END LOOP;

                EXECUTE pg_catalog.format($$
                    CREATE AGGREGATE ml_%1$s(%2$s) (
                        STYPE = internal, SSPACE = %5$s, SFUNC = _ml_metric_add_%3$s, FINALFUNC = _ml_metric_%1$s,
                        COMBINEFUNC = _ml_metric_combine_%4$s, SERIALFUNC = _ml_metric_send_%4$s,
                        DESERIALFUNC = _ml_metric_receive, PARALLEL = SAFE %6$s);
                    COMMENT ON AGGREGATE ml_%1$s(%2$s) IS %7$L$$,
                    metric.name, signature, metric.adds, metric.state,
                    CASE WHEN metric.state OPERATOR(pg_catalog.=) 'sums' THEN 80 ELSE 2048 END,
                    CASE WHEN metric.removes IS NOT NULL THEN pg_catalog.format(
                        ', MSTYPE = internal, MSFUNC = _ml_metric_add_%s, MINVFUNC = _ml_metric_remove_%s, MFINALFUNC = _ml_metric_%s',
                        metric.adds, metric.removes, metric.name) END,
                    metric.purpose);
            END LOOP;
        END LOOP;
    END LOOP;
END
$declare$;
-- Looking inside a model

CALL _ml_declare('ml_classes', '', 'RETURNS text[] STRICT PARALLEL SAFE',
    'the labels, in the order of ml_proba()');
CALL _ml_declare('ml_describe', '', 'RETURNS jsonb STRICT PARALLEL SAFE',
    'the facts of a model');
CALL _ml_declare('ml_summary', '', 'RETURNS text STRICT PARALLEL SAFE',
    'a model as text to read');
CALL _ml_declare('ml_importance', '',
    'RETURNS TABLE (feature text, importance float8) STRICT PARALLEL SAFE ROWS 20',
    'each column''s share of the model''s importance');
CALL _ml_declare('ml_history', '',
    'RETURNS TABLE (iteration integer, loss float8) STRICT PARALLEL SAFE ROWS 100',
    'the training loss after each iteration');
CALL _ml_declare('ml_coefficients', '',
    'RETURNS TABLE (class text, term text, estimate float8, std_error float8, statistic float8, '
    'p_value float8, ci_low float8, ci_high float8) STRICT PARALLEL SAFE ROWS 20',
    'the coefficients of a linear model, with their tests and 95% intervals');
CALL _ml_declare('ml_components', '',
    'RETURNS TABLE (component integer, term text, loading float8, variance float8, '
    'variance_ratio float8) STRICT PARALLEL SAFE ROWS 100',
    'each term''s loading in each principal component', 'fmpg_components');
CALL _ml_declare('ml_pruning_path', '',
    'RETURNS TABLE (alpha float8, leaves integer, error float8) STRICT PARALLEL SAFE',
    'a tree''s cost-complexity pruning path');

DO $$
DECLARE
    nodes CONSTANT text := 'RETURNS TABLE (tree integer, node integer, parent integer, depth integer, '
        'condition text, is_leaf boolean, class text, value float8, shares float8[], rows bigint, '
        'weight float8, impurity float8, feature text, threshold float8, left_levels text[], '
        'null_goes_left boolean, gain float8, left_child integer, right_child integer) STRICT PARALLEL SAFE';
BEGIN
    CALL _ml_declare('ml_tree_nodes', '', nodes, 'the nodes of all of a model''s trees');
    CALL _ml_declare('ml_tree_nodes', 'tree integer', nodes, 'the nodes of one of a model''s trees');
END
$$;

-- Choosing a model. These read their source with the caller's rights, and write nothing.

CREATE FUNCTION ml_cross_validate(
    source regclass, target text, algorithm text,
    options jsonb DEFAULT '{}', folds integer DEFAULT 5, metric text DEFAULT NULL,
    group_by text DEFAULT NULL, order_by text DEFAULT NULL)
RETURNS TABLE (fold integer, train_rows bigint, test_rows bigint, metrics jsonb)
AS 'MODULE_PATHNAME' LANGUAGE C STABLE PARALLEL UNSAFE ROWS 5;
COMMENT ON FUNCTION ml_cross_validate IS
    'the metrics of a learner on each fold, trained on the other folds';

CREATE FUNCTION ml_grid_search(
    source regclass, target text, algorithm text, grid jsonb,
    options jsonb DEFAULT '{}', folds integer DEFAULT 5, metric text DEFAULT NULL,
    group_by text DEFAULT NULL, order_by text DEFAULT NULL, max_candidates integer DEFAULT 100)
RETURNS TABLE (rank integer, options jsonb, score float8, score_sd float8, train_score float8,
               error text)
AS 'MODULE_PATHNAME' LANGUAGE C STABLE PARALLEL UNSAFE ROWS 20;
COMMENT ON FUNCTION ml_grid_search IS
    'the cross-validated score of each combination of options in a grid, best first';

CREATE FUNCTION ml_select_features(
    source regclass, target text, algorithm text,
    options jsonb DEFAULT '{}', folds integer DEFAULT 5, metric text DEFAULT NULL,
    group_by text DEFAULT NULL, order_by text DEFAULT NULL, method text DEFAULT 'forward',
    max_features integer DEFAULT NULL)
RETURNS TABLE (step integer, feature text, score float8, selected boolean)
AS 'MODULE_PATHNAME' LANGUAGE C STABLE PARALLEL UNSAFE ROWS 20;
COMMENT ON FUNCTION ml_select_features IS
    'the columns worth keeping, by forward or backward stepwise selection';

CREATE FUNCTION ml_learning_curve(
    source regclass, target text, algorithm text,
    options jsonb DEFAULT '{}', folds integer DEFAULT 5, metric text DEFAULT NULL,
    group_by text DEFAULT NULL, order_by text DEFAULT NULL, points integer DEFAULT 10)
RETURNS TABLE (train_rows bigint, train_score float8, test_score float8)
AS 'MODULE_PATHNAME' LANGUAGE C STABLE PARALLEL UNSAFE ROWS 10;
COMMENT ON FUNCTION ml_learning_curve IS
    'the training and cross-validated scores of a learner as it is given more rows';

CREATE FUNCTION ml_compare(
    source regclass, target text,
    options jsonb DEFAULT '{}', folds integer DEFAULT 5, metric text DEFAULT NULL,
    group_by text DEFAULT NULL, order_by text DEFAULT NULL)
RETURNS TABLE (rank integer, algorithm text, options jsonb, score float8, score_sd float8,
               train_score float8, error text)
AS 'MODULE_PATHNAME' LANGUAGE C STABLE PARALLEL UNSAFE ROWS 7;
COMMENT ON FUNCTION ml_compare IS 'the learners that suit a table, each tuned, best first';

CALL _ml_declare('ml_permutation_importance',
    'source regclass, metric text DEFAULT NULL, repeats integer DEFAULT 5, '
    'max_rows integer DEFAULT 100000, seed integer DEFAULT 0',
    'RETURNS TABLE (feature text, importance float8, importance_sd float8) ROWS 20',
    'how much a model''s score worsens when each column is shuffled, largest first');
CALL _ml_declare('ml_partial_dependence',
    'source regclass, feature text, points integer DEFAULT 20, '
    'max_rows integer DEFAULT 100000, seed integer DEFAULT 0',
    'RETURNS TABLE (value text, number float8, class text, prediction float8) ROWS 20',
    'a model''s mean prediction as one feature is set to each of its values');

CREATE FUNCTION ml_drift(reference regclass, recent regclass)
RETURNS TABLE (feature text, psi float8, note text)
AS 'MODULE_PATHNAME' LANGUAGE C STABLE PARALLEL UNSAFE ROWS 20;
COMMENT ON FUNCTION ml_drift IS
    'the population stability index of each column that two tables share, largest first';

CREATE FUNCTION ml_is_test(key "any", share float8, seed bigint DEFAULT 0) RETURNS boolean
AS 'MODULE_PATHNAME' LANGUAGE C IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION ml_is_test IS 'true for about this share of all keys, and always the same ones';

-- Exchanging models with other tools

CALL _ml_declare('ml_export', 'format text, options jsonb DEFAULT NULL',
    'RETURNS text PARALLEL SAFE',
    'a model as dot, json or sql');

CREATE FUNCTION ml_import(format text, content text, options jsonb DEFAULT NULL)
RETURNS bytea
AS 'MODULE_PATHNAME', 'ml_import' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION ml_import(text, text, jsonb) IS 'a model from xgboost, lightgbm or json text';

-- Pictures and the report

DO $$
DECLARE
    curve record;
BEGIN
    FOR curve IN SELECT * FROM (VALUES
        ('ml_roc_point', 'roc', 'an ROC curve'),
        ('ml_pr_point', 'pr', 'a precision-recall curve'),
        ('ml_calibration_bin', 'calibration', 'calibration'),
        ('ml_lift_point', 'lift', 'lift'),
        ('ml_residual_point', 'residuals', 'residuals'),
        ('ml_confusion_cell', 'confusion', 'a confusion matrix'),
        ('ml_class_score', 'class_report', 'a class report')
    ) AS curves (element, symbol, subject)
    LOOP
        EXECUTE pg_catalog.format($sql$
            CREATE FUNCTION ml_plot(curve %1$s[]) RETURNS text
                AS 'MODULE_PATHNAME', 'fmpg_plot_%2$s' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
            COMMENT ON FUNCTION ml_plot(%1$s[]) IS 'SVG picture of %3$s'
            $sql$, curve.element, curve.symbol, curve.subject);
    END LOOP;
END
$$;

CALL _ml_declare('ml_plot', 'kind text, tree integer DEFAULT 1', 'RETURNS text STRICT PARALLEL SAFE',
    'SVG picture of a model: tree, importance, coefficients, history or variance', 'fmpg_plot_model');
CALL _ml_declare('ml_plot_boundary', 'source regclass, x_column text, y_column text',
    'RETURNS text STRICT PARALLEL RESTRICTED',
    'SVG picture of what a model predicts over two columns, under the rows of a table', 'fmpg_plot_boundary');
CALL _ml_declare('ml_report', 'source regclass', 'RETURNS text STRICT PARALLEL RESTRICTED',
    'self-contained HTML page on a model and how it does on a table', 'fmpg_report');

DROP PROCEDURE _ml_declare;
