// The child process that reads a store through before the server opens it. Nothing imports this file.
import { messageOf } from '../../base/core/errors.js'
import { storeKinds } from './stores.js'

const [kind, folder] = process.argv.slice(2) as [keyof typeof storeKinds, string]
try {
  const store = await storeKinds[kind].load().then((Store) => new Store(folder))
  store.readThrough()
  await store.close()
} catch (error) {
  process.exitCode = 1
  process.send?.(messageOf(error))
}
