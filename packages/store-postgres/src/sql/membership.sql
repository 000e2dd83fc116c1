-- Membership, on the server's clock. Requests and replies are JSON, with users' text in hex.
-- A change to the roster locks the cluster's row first. A renewal locks only its member's.

-- The roster is left out if the request has its stamp.
create function windrow.reading(cluster bigint, request jsonb) returns jsonb
language plpgsql stable as $$
#variable_conflict use_variable
declare
  c windrow.clusters;
  reading jsonb;
begin
  select * into c from windrow.clusters o where o.cluster = cluster;
  reading := jsonb_build_object(
    'epoch', coalesce(c.epoch, ''),
    'version', coalesce(c.version, 0),
    'now', windrow.now_ms(),
    'leases', array(
      select jsonb_build_object('number', m.number, 'expiresAt', m.expires_at, 'load', m.load)
      from windrow.members m where m.cluster = cluster order by m.number));
  if request->'known' = reading - 'now' - 'leases' then return reading; end if;
  return reading || jsonb_build_object('roster', jsonb_build_object(
    'counter', coalesce(c.counter, 0),
    'secret', coalesce(encode(c.secret, 'hex'), ''),
    'catalog', array(select encode(name, 'hex') from unnest(c.catalog) name),
    'members', array(
      select jsonb_build_object('number', m.number, 'info', encode(m.info, 'hex'))
      from windrow.members m where m.cluster = cluster order by m.number)));
end $$;

create function windrow.read_membership(cluster bigint, request jsonb) returns setof text
language plpgsql stable as $$
begin
  return next windrow.sightings(cluster);
  return next windrow.reading(cluster, request);
end $$;

create function windrow.names_in(request jsonb) returns bytea[] language sql immutable as $$
  select array(select decode(name, 'hex') from jsonb_array_elements_text(request->'names') name)
$$;

-- Gives the member's number and a reading, or how long to wait before asking again.
create function windrow.admit(cluster bigint, request jsonb) returns jsonb language plpgsql as $$
#variable_conflict use_variable
declare
  nonce bytea := decode(request->>'nonce', 'hex');
  life text := windrow.life();
  c windrow.clusters;
  number bigint;
begin
  insert into windrow.clusters values (cluster, decode(request->>'name', 'hex'))
    on conflict do nothing;
  select * into c from windrow.clusters o where o.cluster = cluster for update;
  if c.epoch = '' then
    if c.closed_until > windrow.now_ms() then
      return jsonb_build_object('waitMs', c.closed_until - windrow.now_ms());
    end if;
    c.epoch := request->>'epoch';
    c.secret := decode(request->>'secret', 'hex');
  end if;

  select m.number into number from windrow.members m where m.cluster = cluster and m.nonce = nonce;
  if not found then
    -- A server that has gone back would give out numbers again, so each new life skips some.
    number := c.counter + case when c.life <> life then 1001 else 1 end;
    insert into windrow.members
      values (cluster, c.epoch, number, nonce, decode(request->>'info', 'hex'));
    update windrow.clusters o set
      epoch = c.epoch, secret = c.secret, life = life, counter = number, version = c.version + 1,
      catalog = array(select distinct unnest(c.catalog || windrow.names_in(request)))
    where o.cluster = cluster;
  end if;
  update windrow.members m set expires_at = windrow.now_ms() + (request->'leaseMs')::bigint, load = 0
    where m.cluster = cluster and m.number = number;

  -- Not done at eviction, when a batch of the evicted silo is most likely to be on its way.
  delete from windrow.rounds where ctid = any(array(
    select r.ctid from windrow.rounds r
    where r.cluster = cluster
      and r.writer not in (select m.number from windrow.members m where m.cluster = cluster)
    for update skip locked));
  return jsonb_build_object('number', number, 'reading', windrow.reading(cluster, '{}'));
end $$;

-- Describe, forget, evict or leave. Gives whether the silo is absent afterwards.
create function windrow.revise(cluster bigint, action text, request jsonb) returns boolean
language plpgsql as $$
#variable_conflict use_variable
declare
  member windrow.members;
begin
  perform from windrow.clusters c where c.cluster = cluster for update;
  select * into member from windrow.members m
    where m.cluster = cluster and m.epoch = request->>'epoch'
      and m.number = (request->'number')::bigint
    for update;
  if not found then return true; end if;
  if action = 'evict' and member.expires_at > windrow.now_ms() then return false; end if;

  if action = 'describe' then
    update windrow.members m set info = decode(request->>'info', 'hex')
      where m.cluster = cluster and m.number = member.number;
  elsif action = 'forget' then
    update windrow.clusters c
      set catalog = array(select unnest(c.catalog) except select unnest(windrow.names_in(request)))
      where c.cluster = cluster;
  else
    delete from windrow.members m where m.cluster = cluster and m.number = member.number;
  end if;
  update windrow.clusters c set version = c.version + 1 where c.cluster = cluster;
  return action in ('evict', 'leave');
end $$;

create procedure windrow.write_membership(
  cluster bigint, action text, request jsonb,
  inout sighting text default null, inout reply jsonb default null
) language plpgsql as $$
#variable_conflict use_variable
begin
  call windrow.begin_write();
  if action = 'join' then
    reply := windrow.admit(cluster, request);
  elsif action = 'renew' then
    perform windrow.check_seen(cluster, request->>'epoch', request->'seen');
    update windrow.members m
      set expires_at = windrow.now_ms() + (request->'leaseMs')::bigint,
        load = (request->>'load')::float8
      where m.cluster = cluster and m.epoch = request->>'epoch'
        and m.number = (request->'number')::bigint;
    reply := windrow.reading(cluster, request);
  else
    reply := to_jsonb(windrow.revise(cluster, action, request));
  end if;
  sighting := windrow.count_write(cluster);
  commit;
end $$;
