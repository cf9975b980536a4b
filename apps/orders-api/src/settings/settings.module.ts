import { Global, Module } from '@nestjs/common';
import { ConfigModule } from '@nestjs/config';
import { readSettings, Settings } from './settings.js';

@Global()
@Module({
  imports: [ConfigModule.forRoot()], // Adds a .env file, if there is one, to the environment.
  providers: [{ provide: Settings, useFactory: () => readSettings(process.env) }],
  exports: [Settings],
})
export class SettingsModule {}
