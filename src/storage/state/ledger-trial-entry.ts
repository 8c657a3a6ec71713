// A child process starts here. Nothing imports this file.
import { LedgerFile } from '../embedded/embedded-records.js'
import { tryStore } from '../embedded/stores.js'

await tryStore(LedgerFile)
