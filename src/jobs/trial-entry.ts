// The child process that opens a job store before the server dares to. Nothing imports this file.
import { messageOf } from '../core/errors.js'
import { EmbeddedStore } from './embedded-store.js'

try {
  const store = new EmbeddedStore(process.argv[2] ?? '')
  store.readThrough()
  await store.close()
} catch (error) {
  process.exitCode = 1
  process.send?.(messageOf(error))
}
