import t from 'tap'
import { Registry } from '../../dist/src/registry/registry.js'

t.test('a held version that is published unloads one that a reload put in its place', async (t) => {
  const closed = []
  const candidate = (origin) => {
    const named = { name: 'm', version: '2' }
    const close = async (reason) => void closed.push(`${origin} ${reason}`)
    return { ...named, create: () => ({ ...named, start: async () => {}, close }) }
  }
  const registry = new Registry()
  const held = registry.hold(candidate('deployed'))
  await registry.replace([candidate('reloaded')])
  held.publish()
  await registry.close()
  t.same(closed, ['reloaded replaced', 'deployed shutdown'])
})
