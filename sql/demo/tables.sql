-- Generated tables for the demo and the documentation's examples. Every value is a hash of its
-- row's number, so the tables are the same on every server.

CREATE FUNCTION pg_temp.uniform(id integer, salt text) RETURNS float8 LANGUAGE sql IMMUTABLE
RETURN (('x' || left(md5(salt || id::text), 8))::bit(32)::bigint + 0.5) / 4294967296::float8;

CREATE FUNCTION pg_temp.normal(id integer, salt text) RETURNS float8 LANGUAGE sql IMMUTABLE
RETURN sqrt(-2 * ln(pg_temp.uniform(id, salt))) * cos(2 * pi() * pg_temp.uniform(-id, salt));

CREATE FUNCTION pg_temp.choose(id integer, salt text, VARIADIC choices text[]) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN choices[1 + floor(cardinality(choices) * pg_temp.uniform(id, salt))::integer];

CREATE TABLE customers (
    customer_id     integer PRIMARY KEY,
    plan            text NOT NULL,
    contract        text NOT NULL,
    region          text,
    age             integer,
    signed_up       date NOT NULL,
    tenure_months   integer NOT NULL,
    monthly_charge  numeric(6, 2) NOT NULL,
    usage_hours     float8,
    support_calls   integer NOT NULL,
    autopay         boolean NOT NULL,
    city            text NOT NULL,
    last_login      timestamptz NOT NULL,
    last_ticket     text,
    settings        jsonb NOT NULL,
    churned         boolean NOT NULL
);
CREATE TABLE next_month (LIKE customers INCLUDING ALL);

WITH person AS MATERIALIZED (
    SELECT id,
           width_bucket(pg_temp.uniform(id, 'plan'), '{0, 0.45, 0.8}'::float8[]) AS tier,
           width_bucket(pg_temp.uniform(id, 'contract'), '{0, 0.55, 0.8}'::float8[]) AS term,
           width_bucket(pg_temp.uniform(id, 'region'), '{0, 0.3, 0.55, 0.8, 0.97}'::float8[]) AS area,
           greatest(18, 43 + 13 * pg_temp.normal(id, 'age'))::integer AS age,
           (1 + 71 * pg_temp.uniform(id, 'tenure') ^ 1.6)::integer AS tenure,
           exp(3 + 0.6 * pg_temp.normal(id, 'usage')) AS hours,
           floor(-1.7 * ln(pg_temp.uniform(id, 'calls')))::integer AS calls,
           pg_temp.uniform(id, 'autopay') < 0.55 AS autopay,
           6 * pg_temp.normal(id, 'extras') AS extras
    FROM generate_series(1, 7000) id
), risk AS (
    -- Not a straight line: new customers leave early, and repeated calls drive away those free to go.
    SELECT *, -0.2 + (ARRAY[0.7, -0.6, -1.6])[term] + 1.8 * exp(-tenure / 9.0) + 0.3 * tier
              + 0.05 * extras - 0.8 * ln(hours) + 0.15 * calls - 0.7 * autopay::integer
              + 1.8 * (calls >= 3 AND term = 1)::integer - 0.015 * (age - 43) AS log_odds
    FROM person
), outcome AS MATERIALIZED (
    SELECT *, pg_temp.uniform(id, 'churn') < 1 / (1 + exp(-log_odds)) AS churned FROM risk
), behaviour AS (
    -- Customers who leave complain more, log in less, and more often live in every third city.
    SELECT *, pg_temp.uniform(id, 'tone') < 0.2 + 0.35 * churned::integer AS complains,
           -ln(pg_temp.uniform(id, 'login')) * (6 + 4 * churned::integer) AS idle_days,
           3 * floor(200 * pg_temp.uniform(id, 'city') ^ 2)::integer
           + width_bucket(pg_temp.uniform(id, 'rival') - 0.2 * churned::integer,
                          '{0.3, 0.65}'::float8[]) AS city
    FROM outcome
), customer AS (
    SELECT id,
           (ARRAY['basic', 'standard', 'premium'])[tier] AS plan,
           (ARRAY['monthly', 'one year', 'two years'])[term] AS contract,
           (ARRAY['north', 'south', 'east', 'west'])[area] AS region,
           CASE WHEN pg_temp.uniform(id, 'age known') < 0.92 THEN age END AS age,
           date '2025-06-30' - (30.4 * tenure + 30 * pg_temp.uniform(id, 'day'))::integer AS signed_up,
           tenure,
           (10 + 22 * tier + extras)::numeric(6, 2) AS charge,
           CASE WHEN pg_temp.uniform(id, 'metered') < 0.96 THEN round(hours * 10) / 10 END AS hours,
           calls,
           autopay,
           (ARRAY['Ash', 'Birch', 'Clay', 'Elm', 'Fern', 'Glen', 'Hazel', 'King', 'Lake', 'Maple',
                  'Mill', 'New', 'Oak', 'Pine', 'Red', 'Rose', 'Salt', 'Stone', 'Thorn', 'White'])[city % 20 + 1]
           || (ARRAY['ton', 'ford', 'bury', 'field', 'wood', 'bridge', 'ham', 'port', 'dale', 'wick'])[city / 20 % 10 + 1]
           || (ARRAY['', ' Cross', ' Green'])[city / 200 + 1] AS city,
           timestamptz '2025-07-01 00:00+00' - make_interval(secs => round(86400 * idle_days)) AS last_login,
           CASE WHEN calls > 0 THEN concat_ws(' ',
               pg_temp.choose(id, 'greeting', 'Hello,', 'Hi team,', 'Good morning,', 'Dear support,'),
               CASE WHEN complains
                   THEN pg_temp.choose(id, 'topic', 'I was overcharged for', 'I want to cancel',
                                       'there is another outage of', 'I need a refund for')
                   ELSE pg_temp.choose(id, 'topic', 'how do I upgrade', 'thanks for fixing',
                                       'please send the invoice for', 'can I add a user to') END,
               pg_temp.choose(id, 'product', 'the broadband', 'my mobile line', 'the TV package',
                              'our office plan', 'the cloud storage'),
               pg_temp.choose(id, 'time', 'today', 'this month', 'at my new address', 'again'),
               format('(order %s)', 10000 + id * 7919 % 90000)) END AS last_ticket,
           jsonb_build_object(
               'newsletter', pg_temp.uniform(id, 'newsletter') < 0.5 - 0.2 * churned::integer,
               'device', jsonb_build_object('os', pg_temp.choose(id, 'os', 'android', 'ios', 'web')),
               'addons', ARRAY(SELECT addon FROM unnest('{backup,family,roaming,sports}'::text[]) addon
                               WHERE pg_temp.uniform(id, addon) < 0.3 - 0.1 * churned::integer)) AS settings,
           churned
    FROM behaviour
), past AS (
    INSERT INTO customers SELECT * FROM customer WHERE id <= 5000
)
INSERT INTO next_month SELECT * FROM customer WHERE id > 5000;

CREATE TABLE sales (
    store        text,
    day          date,
    weekday      text NOT NULL,
    price        numeric(4, 2) NOT NULL,
    promotion    boolean NOT NULL,
    temperature  float8,
    units        integer NOT NULL,
    PRIMARY KEY (store, day)
);

WITH store_day AS MATERIALIZED (
    SELECT store, size, elapsed, id, date '2024-07-01' + elapsed AS day,
           (4.5 + pg_temp.uniform(id, 'price'))::numeric(4, 2) AS price,
           pg_temp.uniform(id, 'promotion') < 0.15 AS promotion,
           11 + 9 * cos(2 * pi() * (elapsed - 20) / 365) + 3 * pg_temp.normal(id, 'weather') AS warmth
    FROM unnest(ARRAY['Airport', 'Harbour', 'Mall', 'Old Town', 'Station', 'University'])
             WITH ORDINALITY AS stores (store, size),
         generate_series(0, 364) elapsed,
         LATERAL (SELECT (1000 * size + elapsed)::integer) AS numbered (id)
)
INSERT INTO sales
SELECT store, day, to_char(day, 'Dy'), price, promotion,
       CASE WHEN pg_temp.uniform(id, 'thermometer') < 0.98 THEN round(warmth * 10) / 10 END,
       90 + 25 * size - (14 + 4 * size) * (price - 5) + 30 * promotion::integer + 1.2 * warmth
       + (ARRAY[-8, -10, -6, 0, 14, 32, 12])[extract(isodow FROM day)] + 0.04 * elapsed
       + 9 * pg_temp.normal(id, 'noise')
FROM store_day;

DROP FUNCTION pg_temp.choose, pg_temp.normal, pg_temp.uniform;
ANALYZE customers, next_month, sales;
