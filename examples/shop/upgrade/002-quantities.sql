-- The demo's bad release. It empties the table, then fails on a misspelled
-- name before it puts the rows back.
create temporary table old_carts as select * from carts;
delete from carts;
insert into cart select id, item, 1 from old_carts;
