datasets:
  - type: Table
    tables: [page_views]
    filter: day = '$[yyyymmdd-1]'
    dataSource: {name: demo_warehouse}
rules:
  - name: Never an hour without a page view
    templateId: SYSTEM:field:delay_count:fixed
    fields: [viewed_at]
    templateParameters: {orderBy: view_id}
    delay: {maxInterval: 1 hour, fieldFormat: "dd/MM/yyyy HH:mm:ss"}
    pass: when = 0
  - name: Page views at most ten minutes apart
    assertion: delay_count(viewed_at, order_by=view_id)
    delay: {maxInterval: 10 minutes, fieldFormat: "dd/MM/yyyy HH:mm:ss"}
    warn: when > 0
    fail: when > 5%
