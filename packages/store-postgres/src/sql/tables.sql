-- The tables, as in docs/stored-format.md. `cluster` is a hash of the cluster's name. Users' text is
-- kept as bytes, since `text` has no NUL and depends on the database's encoding and collation.

-- Not `if not exists`, which needs the right to create a schema even where there is one.
do $$ begin
  if to_regnamespace('windrow') is null then create schema windrow; end if;
end $$;

create table windrow.clusters (
  cluster bigint primary key,
  name bytea not null,
  epoch text not null default '',
  version bigint not null default 0,
  counter bigint not null default 0,
  secret bytea not null default '',
  catalog bytea[] not null default '{}',
  -- Of the server that gave out the last number.
  life text,
  -- No epoch begins before this.
  closed_until bigint not null default 0
);

create table windrow.members (
  cluster bigint,
  epoch text,
  number bigint,
  nonce bytea not null,
  info bytea not null,
  expires_at bigint not null default 0,
  load float8 not null default 0,
  primary key (cluster, epoch, number)
) with (fillfactor = 20, vacuum_truncate = off);

create table windrow.rounds (
  cluster bigint,
  writer bigint,
  round bigint not null,
  primary key (cluster, writer)
);

-- How many writes each life of a server has made. See witness.sql.
create table windrow.write_counts (
  cluster bigint,
  life text,
  lane int,
  count bigint not null,
  primary key (cluster, life, lane)
) with (fillfactor = 20, vacuum_truncate = off);

-- Room in each page lets most commits leave the indexes alone. Vacuum must not cut a table short,
-- since it would lock writers out meanwhile.
create table windrow.records (
  cluster bigint,
  owner bigint not null,
  token bigint not null,
  number bigint not null,
  wake_at bigint,
  partition smallint not null,
  deaths smallint not null,
  key bytea,
  id bytea not null,
  epoch text not null,
  -- What the last owner last did: claimed, written or released. Only a write can be repeated.
  state text not null,
  -- Each is a name, the byte fe, and a key.
  entries bytea[],
  body bytea,
  primary key (cluster, key)
) with (
  fillfactor = 70, toast_tuple_target = 8160, vacuum_truncate = off,
  autovacuum_vacuum_scale_factor = 0.05
);
alter table windrow.records alter body set storage external;

create table windrow.record_rows (
  cluster bigint,
  record bytea,
  key bytea,
  value bytea not null,
  constraint record_rows_key primary key (cluster, record, key)
) with (vacuum_truncate = off, autovacuum_vacuum_scale_factor = 0.05);

-- `head || tail` is a record's entry, a zero byte, and its id. `digest` stands for the tail.
create table windrow.entries (
  cluster bigint,
  head bytea,
  digest bytea,
  tail bytea not null,
  primary key (cluster, head, digest)
) with (vacuum_truncate = off, autovacuum_vacuum_scale_factor = 0.05);

-- An index's size is the sum of its rows here. A batch replaces those that no other has locked with
-- one, so that none waits for another.
create table windrow.entry_counts (
  cluster bigint not null,
  name bytea not null,
  count bigint not null
) with (vacuum_truncate = off);
create index on windrow.entry_counts (cluster, name);
alter table windrow.entry_counts replica identity full;

-- An index takes rows of 2,704 bytes at most. So it holds only the head of what is ordered, and a
-- reader sorts those with equal heads by the whole.
create function windrow.head_of(bytes bytea) returns bytea language sql immutable
  as 'select substring(bytes for 2400)';

create function windrow.tail_of(bytes bytea) returns bytea language sql immutable
  as 'select substring(bytes from 2401)';

create function windrow.digest_of(bytes bytea) returns bytea language sql immutable
  as $$ select case when length(bytes) > 2400 then sha256(bytes) else '' end $$;

create function windrow.key_of(id bytea) returns bytea language sql immutable
  as 'select case when length(id) > 200 then substring(id for 200) || sha256(id) else id end';

create index due on windrow.records (cluster, partition, wake_at, windrow.head_of(id))
  where wake_at is not null;
