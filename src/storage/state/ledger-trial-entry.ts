// A child process starts here. Nothing imports this file.
import { LedgerFile } from './ledger-file.js'
import { tryStore } from './store-access.js'

await tryStore(LedgerFile)
