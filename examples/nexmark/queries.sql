-- The queries as batch jobs for DuckDB, over the tables person, auction and bid. Times are Unix milliseconds.

CREATE MACRO period_end(millis, period) AS millis - millis % period + period;
CREATE MACRO rfc3339(millis) AS regexp_replace(strftime(epoch_ms(millis), '%Y-%m-%dT%H:%M:%S.%g'), '\.?0*$', '') || 'Z';

CREATE VIEW q3 AS
SELECT p.name, p.city, p.state, a.id AS auction
FROM auction a JOIN person p ON a.seller = p.id
WHERE a.category = 10 AND p.state IN ('OR', 'ID', 'CA');

CREATE VIEW q4 AS
WITH sale AS (
  SELECT a.category, period_end(a.expires, 1000) AS ends, max(b.price) AS price
  FROM auction a JOIN bid b ON b.auction = a.id AND b.dateTime BETWEEN a.dateTime AND a.expires
  GROUP BY a.id, a.category, a.expires
)
SELECT DISTINCT rfc3339(ends) AS until, category,
  count(*) OVER so_far AS sales, (sum(price) OVER so_far // count(*) OVER so_far)::BIGINT AS price
FROM sale
WINDOW so_far AS (PARTITION BY category ORDER BY ends);

CREATE VIEW q5 AS
WITH counted AS (
  SELECT period_end(dateTime, 2000) + 2000 * hop AS ends, auction, count(*) AS bids
  FROM bid, range(5) hops(hop)
  GROUP BY ALL
)
SELECT rfc3339(ends) AS until, auction, bids
FROM counted
QUALIFY bids = max(bids) OVER (PARTITION BY ends);

CREATE VIEW q7 AS
SELECT auction, bidder, price, rfc3339(bid.dateTime) AS dateTime
FROM bid
QUALIFY price = max(price) OVER (PARTITION BY period_end(bid.dateTime, 10000));

CREATE VIEW q8 AS
SELECT DISTINCT rfc3339(period_end(p.dateTime, 10000)) AS until, p.id, p.name
FROM person p JOIN auction a ON a.seller = p.id AND period_end(a.dateTime, 10000) = period_end(p.dateTime, 10000);
