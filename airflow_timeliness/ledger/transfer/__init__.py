"""Export and import: rules, skips and history from one Airflow to another.

A history comes in two forms. An export's rows are judged already, and ``merging`` copies them as they are. A list of
times is not, and ``history_import`` replays it. Both ask ``past_deliveries`` which deliveries are stored already.
"""
