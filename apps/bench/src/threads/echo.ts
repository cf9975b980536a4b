/** The bare piscina worker. It does what `Cruncher.echo` does. */
export default function echo(value: unknown): Promise<unknown> {
  return Promise.resolve(value);
}
