pragma journal_mode = wal;
create table carts (id integer primary key, item text not null);
