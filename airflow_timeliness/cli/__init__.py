"""``airflow timeliness ...``"""
