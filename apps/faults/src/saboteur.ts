// Loaded with --import ahead of the demo.
import { register } from 'node:module';

register('./patches.js', import.meta.url, { data: process.env.PATCHES });
