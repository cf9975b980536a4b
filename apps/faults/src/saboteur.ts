// Loaded with --import ahead of the demo. Its query names the figure whose safeguard is to go.
import { register } from 'node:module';

register('./safeguards.js', import.meta.url, { data: new URL(import.meta.url).search.slice(1) });
