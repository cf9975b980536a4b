import { contenders, type Contender } from './contenders.js';
import { measures, type Order } from './measure.js';

const call = await contenders[process.argv[2] as Contender]();

process.on('message', ({ measure, count }: Order) => {
  void measures[measure](call, count).then((figure) => process.send!(figure));
});
