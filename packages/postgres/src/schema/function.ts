/**
 * What a function that the engine calls is declared with. Those that only other functions call
 * inherit the settings.
 *
 * A queue is mostly empty when PostgreSQL samples it, so after a burst the planner believes that
 * reading all of it is cheap. Each of our queries has an index, and these settings keep it on that.
 */
export const ENTRY_POINT = `LANGUAGE plpgsql SET search_path FROM CURRENT
  SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off
  SET enable_mergejoin = off SET enable_material = off SET jit = off
  SET plan_cache_mode = force_generic_plan`;
