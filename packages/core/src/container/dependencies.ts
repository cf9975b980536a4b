import { isSameData } from '../options/same-data.js';
import { isSingleton, type InstanceWrapper } from './nest-internals.js';

/**
 * Whether two providers can stand in for each other: they are one value, or the same class or
 * factory made them from dependencies that can.
 */
export function areInterchangeable(
  left: InstanceWrapper | undefined,
  right: InstanceWrapper | undefined,
  // Providers may depend on each other in a circle.
  compared = new Map<InstanceWrapper, InstanceWrapper>(),
): boolean {
  if (left === right) return true;
  if (!left || !right) return false;
  if (compared.get(left) === right) return true;
  compared.set(left, right);
  const areBuilt = isSingleton(left) && isSingleton(right);
  if (areBuilt && isSameData(left.instance, right.instance)) return true;
  if (!left.metatype || left.metatype !== right.metatype) return false;
  const [ours, theirs] = [dependenciesOf(left), dependenciesOf(right)];
  return (
    ours.length === theirs.length &&
    ours.every((dependency, index) => areInterchangeable(dependency, theirs[index], compared))
  );
}

function dependenciesOf(wrapper: InstanceWrapper): (InstanceWrapper | undefined)[] {
  // Nest records properties as it resolves them, in no fixed order.
  const properties = (wrapper.getPropertiesMetadata() ?? []).toSorted((left, right) =>
    String(left.key).localeCompare(String(right.key)),
  );
  return [...(wrapper.getCtorMetadata() ?? []), ...properties.map((each) => each.wrapper)];
}
