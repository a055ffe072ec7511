"""The docstring sections that all boosters share."""

SHARED_DOCUMENTATION = """
    Parameters
    ----------
    n_estimators : int or "auto"
        The most boosting rounds. Only MarginBoost takes "auto", here and for `learning_rate`,
        `max_features`, `subsample` and `validation_fraction`.

        With "auto" a trial on held-out rows chooses the rounds, up to 1,000, and the fit then
        trains on every row. With an `eval_set`, with `early_stopping=True` or from a million rows
        on, it stops early instead. With `early_stopping=False`, or under 20 rows, "auto" is 200.
    learning_rate : float or "auto"
        The factor on every tree's values. MarginBoost overshoots above 0.5. "auto" is 0.15. Where a
        trial chooses the rounds, it is lowered as far as 0.05 to come nearest to 100 of them. It is
        halved with two classes, whose margin moves twice as far as either score.
    max_leaf_nodes : int, "auto", "n_classes" or None
        The most leaves of a tree, which grows best first. None allows 2**20, the limit.

        "auto" grows a pilot tree on four fifths of the rows. Its *full* size fits them, up to
        16,384 leaves (fewer beyond 128 classes), and its *best* size best predicts the other fifth.
        With m classes, GentleBoost takes full / 6 but at least 64, AdaBoost.ME and ML full / 3 but
        at least m, and AdaBoost.MH full / 2m but at least 2. MarginBoost takes best**1.2 / 20, and
        more on wide dense data. Its floor is 8 leaves on very noisy data, and on clean data half
        the square root of the rows, between 16 and 64.
    max_depth : int or None
        The most splits between the root and a leaf.
    min_leaf_weight : float or "auto"
        The least curvature (MarginBoost and GentleBoost) or boosting weight of a leaf. Boosting
        weights are normalised to the total of the sample weights. "auto" is a hundredth of the mean
        weight, and 20 times that weight for a regressor with `times`.
    l2_regularization : float or "auto"
        Added to a leaf's weight or curvature wherever that divides. A number is in the weights' own
        units, and "auto" in mean weights of the distinct rows. For GentleBoost it is 0.01, and for
        the AdaBoosts 0. For MarginBoost it begins at a hundredth of the rows, between 1 and 15, and
        from 14,400 rows at an eighth of their square root. It falls with the square of the training
        loss: to 0.03 if the scores are scaled, or else to 1.
    category_penalty : float or "auto"
        Sorting many categories finds a gain in pure noise. So a split among more than eight loses
        this multiple of `l2_regularization` for each further one. "auto" is 1, and MarginBoost
        tries 1/16.
    max_bins : int or "auto"
        The most bins of a numeric column, up to 255. Missing values have one more, and categories
        always have up to 255. Bins follow the quantiles of 4,096 to 65,536 distinct rows, and
        more than 32 narrow towards the tails. With `times`, a date has at most 32. Very wide data
        gets fewer, to keep one histogram near 128 MiB.

        "auto" rises from 63 at 8,000 rows to 255 at 12,000, and falls to 15 as rows widen from 64
        non-zero cells to 128. MarginBoost then tries 255. Beyond 4,096 columns, as in text, one
        gets at most an edge for every eight non-zero cells, which leaves out the rarest words.
    max_features : float or "auto"
        The chance that a feature is drawn at a node. The others are tried if those cannot split it.
        "auto" is 0.4, and 0.7 for regression. As rows widen from 64 non-zero cells to 128, it draws
        columns for each tree instead, favouring those that earlier trees used. That share is 3.5
        over the square root of a row's cells, and each node sees 0.9 of them. On such data a number
        is much slower.
    subsample : float or "auto"
        The share of rows on which each tree grows. MarginBoost draws rows in proportion to their
        loss and weights them to undo the bias, so hard rows always shape the tree; its leaves'
        values use all rows. The others draw uniformly. "auto" falls from 1 at 15,000 rows to 0.5 at
        25,000. Beyond a million it falls with the square root of the rows.
    early_stopping : bool or "auto"
        Whether to stop when validation stops improving, and go back to its last improvement. With a
        number for `n_estimators`, "auto" does so with an `eval_set`, with a named `eval_metric`, or
        from 10,000 rows on. MarginBoost waits for 100,000 rows if its automatic size is over 64
        leaves, since such data gains more from training on every row. A fixed `max_leaf_nodes`
        loses that exception, so set this yourself when you compare tree sizes.

        False also skips the trial of the rounds, and so MarginBoost's calibration.
    validation_fraction : float or "auto"
        The share of rows held out, if there is no `eval_set`. "auto" is 0.1, or up to 0.2 in the
        trial of the rounds on small data. On large data it is 250,000 rows, and at least 0.01.
    n_iter_no_change : int
        The rounds to wait for an improvement in `eval_metric`.
    eval_metric : str or callable
        What early stopping follows, which `history_` has as "validation_NAME". With "auto", a new
        low in either the error or the log loss is progress, and a trial follows the log loss.

        The names are "error", "log_loss" (of probabilities raised to at least 1e-15),
        "balanced_error", "macro_f1", "auc" and "average_precision". The last two are means over the
        classes that have validation rows, each against the rest; of two classes they judge the
        second. Each worker then receives up to 20 bytes a round for each validation row. Rows count
        by their sample weight times their class weight.

        Your own is `f(class_positions, probabilities)`, and returns a loss for each row that
        depends on that row alone. The metric is their weighted mean. For a metric that is no mean,
        pass an object that returns several numbers for each row, and whose method `finish(means)`
        turns their means into the metric. Its attributes `name` and `greater_is_better` are
        optional. Files keep only the name, so a loaded model needs `set_params` to fit again, and a
        checkpoint cannot tell two metrics of one name apart.

        A fit keeps a named or own metric's best round, the first of equals, even if it runs to
        `n_estimators`. With `early_stopping=False` and an `eval_set`, the metric is only recorded.
        "auc" and "average_precision" can peak before any probability has moved, so they choose
        among the rounds whose log loss has made 95% of its fall.
    categorical_features : list of names, positions or booleans, or None
        Columns to treat as categories, beside the string and category columns.
    text_features : "auto", False, or list of names or positions
        The string columns to read as words. "auto" proposes those whose values mostly differ, or
        are many and have several words.
    derived_features : "auto", False, int or list of tuples
        Columns that the model computes from its input. With "auto", MarginBoost keeps those that
        its trials show to help. The other boosters run no trials, and take words, calendars and the
        statistics of columns with 255 categories or more. False adds none, and a number is the most
        that one family may add.

        A list gives them exactly, each as a kind and its columns, such as `("difference", "a",
        "b")`. The kinds are "sum", "difference", "statistics" and "count" (of one column or two),
        "words", "word scores", "time of day", "weekday", "month", "day of month", "minute" and
        "copy" (of a number, with 255 bins).
    ignored_features : "auto", None, or list of names or positions
        Columns that no tree splits on, though derived ones may use them. "auto" takes a frame's
        columns of whole numbers that all differ, if they are named as ids. MarginBoost also takes
        any other such column, and with `times` any date, unless a trial shows that it helps. A
        regressor keeps its dates, which may hold a trend.
        Where columns match by name, rows to predict may lack one that nothing uses.
    class_weight : dict, "balanced" or None
        Factors on the sample weights of each class. "balanced" gives every class the same total.
    costs : array or frame of shape (m, m), or None
        `costs[true, predicted]`, in the order of `classes_` or matched by a frame's labels.
        `predict` then gives the class of least expected cost. Training and probabilities do not
        depend on it, so `set_params` can change it on a fitted model.
    warm_start : bool
        Whether `fit` adds rounds to the fitted model, until it has `n_estimators` in all. It keeps
        the classes and the plan. Early stopping never removes the rounds that it began with.

        On the same rows, two fits equal one longer fit. On new rows it extends the bins and the
        categories, and learns their statistics and words as further columns. "auto" then adds as
        many rounds as those rows need. Rows that earlier trees may have seen are never held out.
    random_state : int or None
        Seeds the validation split and the draws of rows and features. None takes a fresh seed.
    n_jobs : int or None
        Threads in this process or on each worker. None and -1 are all of them.
    verbose : bool or None
        Whether to show progress on standard error. None shows it once a fit has run for five
        seconds.
    callbacks : list of callables or None
        Called on the driver after each round with a frozen record of `round`, `metrics` and
        `seconds`. One that returns true ends the fit at that round. If one has a method `on_trial`,
        that gets each row of `trials_` as it is decided. Returning true there skips the remaining
        candidates.
    checkpoint : path, fsspec URL or None
        A file that keeps the fit's progress. The same call resumes from it, and `seconds` then
        includes the earlier run's. Other data or parameters are refused.

    Attributes
    ----------
    classes_ : array of shape (m,)
        The sorted labels.
    n_estimators_ : int
        The rounds in the model.
    max_leaf_nodes_ : int
        What `max_leaf_nodes` came to.
    learning_rate_ : float
        What `learning_rate` came to.
    stop_reason_ : str
        Why the fit ended:

        - "max_rounds": it ran `n_estimators` rounds.
        - "early_stopping": validation stopped improving, in the fit or in its trial.
        - "perfect_fit": an AdaBoost tree made no error, or MarginBoost's loss fell below 1e-7.
        - "no_progress": a tree was no better than guessing, or had no split and no gain.
        - "callback": a callback returned true.
    history_ : DataFrame
        One row for each round that ran, with `round`, `train_loss` (the booster's own loss) and
        `seconds`. Validation adds `validation_error` and `validation_log_loss`. A fit that trains
        on every row has neither.
    validation_ : dict or None
        The "error" and "log_loss" to expect on new rows, as measured on held-out ones: by the fit
        itself, or by its trial of the rounds. "rows" is their number, and "split" is "rows",
        "groups", "times", "groups and times" or "eval_set". None if no rows were held out.
    plan_ : dict
        The parameters with which a new estimator trains as this one did, without any trial.
    trials_ : DataFrame
        Each `choice` that the tuner weighed, whether it `is_kept`, and the `reason`.
    derived_features_ : list of str
        The derived columns, such as "a - b" or "weekday(when)". Unnamed columns are x0, x1 and so
        on.
    text_features_ : list of str
        The columns that are read as words.
    feature_importances_ : array of shape (p,)
        Each input column's share of the splits' total gain.
    n_features_in_ : int
        The number of input columns.
    feature_names_in_ : array of shape (p,)
        Their names, if all are strings.
"""
