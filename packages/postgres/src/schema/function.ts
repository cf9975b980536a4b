/**
 * What a function that the engine calls is declared with. Those that only other functions call
 * inherit the settings.
 *
 * A queue is mostly empty when PostgreSQL samples it, so after a burst the planner believes that
 * reading all of it is cheap. These settings and two habits leave it no plan but the right one:
 *
 * - A query can use one index only. Each has a predicate or an expression that only its own queries
 *   repeat, and `+ 0` or `|| ''` hides a column from the others.
 * - A table is joined by `id = ANY (ARRAY[given.id])`. With a plain `=`, the planner may read the
 *   whole table first, in the order of its ids.
 */
export const ENTRY_POINT = `LANGUAGE plpgsql SET search_path FROM CURRENT
  SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off
  SET enable_mergejoin = off SET enable_material = off SET jit = off SET extra_float_digits = 1
  SET plan_cache_mode = force_generic_plan`;
