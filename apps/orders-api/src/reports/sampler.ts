import { Injectable } from '@nestjs/common';

@Injectable()
export class Sampler {
  /** The sum of `count` random draws from `values`. */
  sumOfDraws(values: readonly number[], count: number): number {
    let sum = 0;
    for (let draw = 0; draw < count; draw++) {
      sum += values[Math.floor(Math.random() * values.length)] ?? 0;
    }
    return sum;
  }
}
