// A child process starts here. Nothing imports this file.
import { tryStore } from '../state/store-access.js'
import { EmbeddedStore } from './embedded-store.js'

await tryStore(EmbeddedStore)
