"""The SLA report."""

from __future__ import annotations

from operator import itemgetter
from typing import Annotated

from fastapi import APIRouter, Depends

from airflow_timeliness.ledger.db.transactions import batches
from airflow_timeliness.ledger.views import report
from airflow_timeliness.ledger.views.report import Report, SourceTally, Tally
from airflow_timeliness.web.access import TheLedger
from airflow_timeliness.web.downloads import Csv, CsvResponse
from airflow_timeliness.web.parameters import PAGE_SIZE, Limit, Offset, Selected, Text, When, Zone, moment, period

router = APIRouter(tags=["Reports"])


def _report(
    ledger: TheLedger,
    selection: Selected,
    zone: Zone,
    source: Text = None,
    start: When = None,
    end: When = None,
    as_of: When = None,
) -> Report:
    then = moment(as_of, zone)
    return report.get_report(
        ledger, *period(start, end, then or ledger.clock(), zone), selection, name=source, as_of=then
    )


WholeReport = Annotated[Report, Depends(_report)]


@router.get("/report")
def get_report(whole: WholeReport, limit: Limit = PAGE_SIZE, offset: Offset = 0) -> Report:
    """On-time share and outages by source. By default, over the last 30 days."""
    return whole.model_copy(update={"sources": whole.sources[offset : offset + limit]})


@router.get("/report.csv", response_class=CsvResponse, status_code=200)
def download_report(whole: WholeReport, csv: Csv) -> CsvResponse:
    """The same for every source, without paging."""

    def cells(tally: SourceTally) -> dict[str, object]:
        share = tally.on_time_share
        return {
            **tally.model_dump(),
            "tags": ", ".join(tally.tags),
            "start": whole.start,
            "end": whole.end,
            "on_time_share": share and round(share, 6),
            "outage_seconds": round(tally.outage_seconds),
            "longest_outage_seconds": round(tally.longest_outage_seconds),
        }

    header = ["source", "owner", "tags", "rule", "start", "end", "on_time_share", *Tally.model_fields]
    rows = (map(itemgetter(*header), map(cells, batch)) for batch in batches(whole.sources))
    return csv.download(
        f"sla-{whole.start.astimezone(csv.zone):%Y-%m-%d}-{whole.end.astimezone(csv.zone):%Y-%m-%d}", header, rows
    )
