orders:
  mode: time_between
  interval: 5 minutes
  owner: shop-team
  tags: [shop]
  description: Orders from the web shop.
partner_feed:
  mode: time_between
  interval: 90 seconds
  owner: partner-desk
  tags: [partners]
  description: The partner's price file. Trigger the DAG partner_feed to deliver it.
exchange_rates:
  mode: cron
  cron: 15 * * * *
  earliest: 1 hour before
  asset: exchange_rates
  owner: finance-data
  tags: [finance]
crm.customers:
  mode: daily
  time: "06:00"
  timezone: Europe/Vienna
  owner: crm-team
  tags: [crm]
