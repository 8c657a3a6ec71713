// A child process starts here. Nothing imports this file.

import { EmbeddedStore } from '../embedded/embedded-jobs.js'
import { tryStore } from '../embedded/stores.js'

await tryStore(EmbeddedStore)
