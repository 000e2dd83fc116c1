// PostgreSQL by hand, through pg: what a team writes when it has no actors.

import pg from 'pg';
import { check, closedLoop, type Figures, type Parameters } from '../harness/load.js';
import { startPostgres } from '../harness/postgres.js';
import { serve } from '../harness/worker.js';

async function increment(parameters: Parameters): Promise<Figures> {
  const { size } = parameters;
  const { url, query } = await startPostgres();
  await query(`create table counter (id int primary key, count bigint) with (fillfactor = 50);
    insert into counter select id, 0 from generate_series(0, ${size - 1}) id`);
  const pool = new pg.Pool({ connectionString: url, max: 16 });
  const text = 'update counter set count = count + 1 where id = $1 returning count';
  let added = 0;
  const figures = await closedLoop(parameters, async (i) => {
    await pool.query({ name: 'increment', text, values: [i % size] });
    added += 1;
  });
  await pool.end();
  const [stored] = await query('select sum(count) from counter');
  check(Number(stored?.sum) === added, 'the total');
  return figures;
}

serve({ increment });
