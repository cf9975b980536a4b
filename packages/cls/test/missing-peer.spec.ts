import { expect, it, jest } from '@jest/globals';
import { clsPropagator } from 'nestjs-async/cls';
import { ContextPropagationModule } from 'nestjs-async/context';
import { boot } from '@nestjs-async/test-support';

jest.unstable_mockModule('nestjs-cls', () => {
  throw Object.assign(new Error("Cannot find package 'nestjs-cls'"), {
    code: 'ERR_MODULE_NOT_FOUND',
  });
});

it('says at boot what to install', async () => {
  const imports = [ContextPropagationModule.forRoot({ propagators: [clsPropagator()] })];
  await expect(boot({ imports })).rejects.toThrow(/clsPropagator\(\).*npm install nestjs-cls/);
});
