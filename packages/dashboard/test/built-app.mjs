// Boots the built package as ESM or as CommonJS, and prints the status of some of its files.
import 'reflect-metadata';
import { createRequire } from 'node:module';
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';

const load = process.argv[2] === 'esm' ? (name) => import(name) : createRequire(import.meta.url);
const { AsyncModule } = await load('nestjs-async');
const { DashboardModule } = await load('nestjs-async/dashboard');

class AppModule {}
const imports = [AsyncModule.forRoot(), DashboardModule.forRoot({ authorize: () => true })];
Module({ imports })(AppModule);

const app = await NestFactory.create(AppModule, { logger: ['error'] });
await app.listen(0, '127.0.0.1');
for (const file of ['', 'main.js', 'uplot.js']) {
  console.log(String((await fetch(`${await app.getUrl()}/tasks/${file}`)).status));
}
await app.close();
