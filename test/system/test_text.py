"""The text encoding, and the learners that read its vectors, against scikit-learn."""

import json
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.preprocessing import StandardScaler, normalize

AS_TEXT = {"encode": {"body": "text"}}
CLASSES = ["billing", "login", "shipping"]
ROW_COUNT = 300


def list_terms(text):
    """The documented terms of a long ASCII text."""
    words = re.findall(r"[a-z0-9]+(?:'[a-z0-9]+)*|[!?$%]", text.lower())
    pairs = [f"{first} {second}" for first, second in zip(words, words[1:], strict=False)]
    return words + pairs + [f"{word[:4]}*" for word in words if len(word) >= 4]


def compute_tfidf(texts):
    """Returns the matrix and its terms. Only a word may occur in a single text."""
    counts = {}
    for text in texts:
        for term in set(list_terms(text)):
            counts[term] = counts.get(term, 0) + 1
    terms = [term for term, count in counts.items() if count > 1 or not re.search("[ *]", term)]
    vectorizer = TfidfVectorizer(analyzer=list_terms, vocabulary=terms, sublinear_tf=True)
    return vectorizer.fit_transform(texts), terms


@pytest.fixture(scope="module")
def database(module_db):
    return module_db


@pytest.fixture(scope="module")
def tickets(database):
    rng = np.random.default_rng(0)
    words = ["".join(rng.choice(list("abcdeFG1"), rng.integers(1, 8))) for _ in range(400)]
    words[:3] = ["can't", "?", "Refund,"]
    y = rng.integers(0, 3, ROW_COUNT)
    frequencies = rng.dirichlet(40 / np.arange(1, len(words) + 1), 3)
    return database.load(
        "tickets",
        {
            "id": np.arange(ROW_COUNT),
            "body": [" ".join(rng.choice(words, rng.integers(5, 60), p=frequencies[k])) for k in y],
            "amount": rng.normal(y, 2),
            "w": rng.uniform(0.5, 3, ROW_COUNT),
            "y": np.array(CLASSES)[y],
        },
    )


def train_model(database, algorithm, features=("body",), source="tickets t", **options):
    query = f"SELECT ml_train_{algorithm}(t, 'y', %s) FROM {source}"
    return database.one(query, AS_TEXT | {"features": list(features)} | options)


def export_document(database, model):
    return json.loads(database.one("SELECT ml_export(%s, 'json')", model))


def get_values(document, name):
    return next(field["values"] for field in document["fields"] if field["name"] == name)


def get_vocabulary(database, model):
    return get_values(get_values(export_document(database, model), "stages")[0], "text.terms")


def train_on_texts(database, texts, algorithm="bayes"):
    query = f"""SELECT ml_train_{algorithm}(t, 'y', %s)
                FROM (SELECT body, i %% 2 = 0 AS y
                      FROM unnest(%s::text[]) WITH ORDINALITY u (body, i)) t"""
    return database.one(query, AS_TEXT, texts)


def test_vocabulary_matches_the_documented_terms(database, tickets):
    vocabulary = get_vocabulary(database, train_model(database, "bayes"))
    assert sorted(vocabulary) == sorted(compute_tfidf(tickets.body)[1])


@pytest.mark.parametrize(
    ("text", "expected_terms"),
    [
        ("Parcel", "parcel,parc*,*arce*,*rcel"),
        ("ÉTÉ ПОЛ", "été,пол,été пол"),
        ("ＡＢ１！", "ab1,!,ab1 !"),
        ("'I’m' ok", "i'm,ok,i'm ok"),
        ("返金する。", "返,金,す,る,返金,金す,する"),
        ("SIM을 배송이", "sim,을,배송이,sim 을,을 배송이,배,송,이,배송,송이"),
        ("คืนค", "คื,ืน,นค,คืน,ืนค"),
        ("क्या", "क्या,क्या*"),
        ("👍👍", "👍,👍 👍"),
        ("a " + "b" * 97 + " c", "a,c"),
    ],
)
def test_terms_of_one_text(database, text, expected_terms):
    vocabulary = get_vocabulary(database, train_on_texts(database, [text, text]))
    assert sorted(vocabulary) == sorted(expected_terms.split(","))


@pytest.mark.parametrize(
    ("texts", "queries"),
    [
        (["환불을 해주세요", "배송이 늦어요"], ["환불은 언제", "배송을 기다려요"]),
        (["返金をお願いします", "配送が遅れています"], ["いつ返金されるの", "配送はいつ"]),
        (["возврат денег", "доставка задержана"], ["ВОЗВРАТ", "ДОСТАВКИ"]),
    ],
)
def test_inflected_words_are_recognized(database, texts, queries):
    model = train_on_texts(database, texts * 3)
    query = "SELECT ml_classify(%s, %s::jsonb)"
    assert [database.one(query, model, {"body": body}) for body in queries] == ["false", "true"]


@pytest.mark.parametrize("algorithm", ["bayes", "knn", "logistic", "boosting"])
@pytest.mark.parametrize("texts", [[None] * 6, ["", "...", None] * 2], ids=["null", "blank"])
def test_a_column_without_terms_predicts_about_the_prior(database, algorithm, texts):
    model = train_on_texts(database, texts, algorithm)
    assert 0.2 <= database.one("SELECT ml_predict(%s, %s::jsonb)", model, {"body": "new"}) <= 0.8


def test_the_model_does_not_depend_on_row_order_or_threads(database):
    database.execute("""
        CREATE TABLE messages AS
        SELECT concat_ws(' ', i % 97, i % 1013, 'é' || i % 5, i * i % 211) AS body, i % 3 = 0 AS y
        FROM generate_series(1, 3000) i""")
    models = []
    for thread_count, order in [(1, "body"), (3, "md5(body)")]:
        with database.settings({"fitmodel.threads": thread_count}):
            source = f"(SELECT * FROM messages ORDER BY {order}) t"
            models.append(train_model(database, "knn", source=source))
    assert models[0] == models[1]


@pytest.mark.parametrize("is_weighted", [False, True])
def test_naive_bayes_matches_sklearn(database, tickets, is_weighted):
    x = compute_tfidf(tickets.body)[0]
    weights = tickets.w.to_numpy() if is_weighted else np.ones(ROW_COUNT)
    mean_value = (weights @ x).sum() / (weights @ (x > 0)).sum()
    multinomial = MultinomialNB(alpha=mean_value).fit(x, tickets.y, weights)
    gaussian = GaussianNB().fit(tickets[["amount"]], tickets.y, weights)
    scores = multinomial.predict_log_proba(x) + gaussian.predict_log_proba(tickets[["amount"]])
    options = {"weight": "w"} if is_weighted else {}
    model = train_model(database, "bayes", ["amount", "body"], **options)
    actual = database.array("SELECT ml_proba(%s, t) FROM tickets t ORDER BY id", model)
    assert_allclose(actual, softmax(scores - multinomial.class_log_prior_, axis=1), atol=1e-5)


def test_naive_bayes_explanation_importance_and_summary(database, tickets):
    rows = tickets[tickets.y != "shipping"]
    x, terms = compute_tfidf(rows.body)
    reference = MultinomialNB(alpha=x.data.mean()).fit(x, rows.y)
    log_ratios = reference.feature_log_prob_[1] - reference.feature_log_prob_[0]
    source = "tickets t WHERE y <> 'shipping'"
    model = train_model(database, "bayes", source=source)
    query = """SELECT term, contribution FROM tickets t, ml_explain_terms(%s, t)
               WHERE id = %s AND term IS NOT NULL"""
    expected = {terms[j]: x[0, j] * log_ratios[j] for j in x[0].indices}
    assert dict(database.rows(query, model, rows.id.iloc[0])) == pytest.approx(expected, abs=1e-6)

    probabilities = np.exp(reference.feature_log_prob_)
    typical_term = terms[
        np.argmax(probabilities[1] * np.log(probabilities[1] / probabilities.mean(0)))
    ]
    assert typical_term in database.one("SELECT ml_summary(%s)", model).split("  login:")[1]

    gaussian = GaussianNB().fit(rows[["amount"]], rows.y)
    (mean0, mean1), (variance0, variance1) = gaussian.theta_[:, 0], gaussian.var_[:, 0]
    squared_difference = (mean0 - mean1) ** 2
    amount_divergence = (
        (variance0 + squared_difference) / variance1 + (variance1 + squared_difference) / variance0
    ) / 2 - 1
    body_divergence = (probabilities[1] - probabilities[0]) @ log_ratios * x.sum() / len(rows)
    model = train_model(database, "bayes", ["body", "amount"], source)
    importance = dict(database.rows("SELECT * FROM ml_importance(%s)", model))
    assert (importance["body"] / importance["amount"]) ** 2 == pytest.approx(
        body_divergence / amount_divergence, rel=1e-5
    )


def test_naive_bayes_never_predicts_a_class_without_rows(database, tickets):
    model = train_model(database, "bayes", classes=[*CLASSES, "spam"])
    assert database.one("SELECT max(ml_proba(%s, t, 'spam')) FROM tickets t", model) < 1e-14


@pytest.mark.parametrize("features", [["body"], ["amount", "body"]], ids=str)
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_neighbor_distances_match_scipy(database, tickets, metric, features):
    x = normalize(compute_tfidf(tickets.body)[0], "l1" if metric == "manhattan" else "l2")
    if "amount" in features:
        x = sparse.hstack([x, StandardScaler().fit_transform(tickets[["amount"]])])
    x = x.toarray()
    expected = np.sort(cdist(x[:20], x, metric.replace("manhattan", "cityblock")))[:, :5]
    actual = database.array(
        """SELECT ARRAY(SELECT distance FROM ml_neighbors(%s, t))
           FROM tickets t WHERE id < 20 ORDER BY id""",
        train_model(database, "knn", features, metric=metric),
    )
    assert_allclose(actual, expected, atol=1e-6)
    assert (actual[:, 0] == 0).all()


def test_an_empty_text_is_no_nearer_than_an_unrelated_one(database):
    model = train_on_texts(database, ["a b c d e f", None, "", "x", "y"], "knn")
    query = "SELECT distance ^ 2 FROM ml_neighbors(%s, %s::jsonb)"
    assert database.column(query, model, {"body": "a"}) == pytest.approx([2 - 2 / 6**0.5] + [2] * 4)
    assert database.column(query, model, {"body": None}) == pytest.approx([0, 0, 2, 2, 2])


@pytest.mark.parametrize(
    ("algorithm", "part", "field", "index", "value"),
    [
        ("bayes", "stages", "text.term_counts", 0, 100000),
        ("bayes", "stages", "text.term_counts", 0, 1),
        ("bayes", "stages", "text.idf", 0, 0),
        ("bayes", "stages", "text.terms", -1, "?"),
        ("bayes", "children", "multinomial.starts", 2, 0),
        ("bayes", "children", "multinomial.classes", 0, 3),
        ("bayes", "children", "multinomial.classes", 1, 0),
        ("bayes", "children", "multinomial.counts", 0, -1),
        ("knn", "children", "neighbors.starts", 2, 0),
        ("knn", "children", "neighbors.posting_rows", 0, ROW_COUNT),
        ("knn", "children", "neighbors.p", 0, 3),
    ],
)
def test_invalid_stored_fields_are_rejected(
    database, tickets, algorithm, part, field, index, value
):
    document = export_document(database, train_model(database, algorithm))
    get_values(get_values(document, part)[0], field)[index] = value
    database.fails("SELECT ml_import('json', %s)", json.dumps(document), detail=field.split(".")[0])
