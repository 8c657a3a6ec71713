import { existsSync, readdirSync, symlinkSync } from 'node:fs'
import { join } from 'node:path'
import { gzipSync } from 'node:zlib'
import t from 'tap'
import { unpack } from '../../../dist/src/artifacts/archive/unpack.js'
import { tarGzOf, tarOf, zipOf } from '../../support/archives.js'
import { tempFolder } from '../../support/files.js'
import { failureOf } from '../../support/sources.js'

async function rejection(t, bytes, options, folder = tempFolder(t)) {
  const archive = join(tempFolder(t, { 'a.mar': bytes }), 'a.mar')
  return { ...(await failureOf(unpack(archive, folder, options))), written: readdirSync(folder) }
}

t.test('an archive that would swell is rejected before anything is written', async (t) => {
  const size = 2 ** 32 - 2
  const zip = zipOf({ a: 'x', b: 'x' }, { a: { size: 3 }, b: { size } })
  const swelling = { detail: /more than 4 GiB and to more than 100 times its size/ }
  for (const bytes of [zip, tarGzOf({ a: '' }, { a: { size: 2 ** 33 } })]) {
    const { written, ...failure } = await rejection(t, bytes)
    t.match(failure, swelling)
    t.strictSame(written, [])
  }
  t.match(await rejection(t, tarOf({ a: '' }, { a: { size: 2 ** 40 } })), { detail: /512 GiB/ })
})

t.test('the folders that a name implies count as entries', async (t) => {
  const limits = { entries: 3, bytes: 9 }
  t.match(await rejection(t, zipOf({ 'a/b/c/d': '' }), { limits }), {
    detail: /more than 3 entries/,
  })
})

t.test('names the entry that cannot be a file', async (t) => {
  t.match(await rejection(t, zipOf({ ['a/'.repeat(513)]: '' })), { detail: /1024 characters/ })
  t.match(await rejection(t, zipOf({ a: '', 'a/b': '' })), { detail: /"a" is both a file and a/ })
})

t.test('inflates nothing that no entry accounts for', async (t) => {
  const padding = gzipSync(Buffer.alloc(2 ** 20))
  const padded = Buffer.concat([tarGzOf({ a: 'x' }), ...Array(70).fill(padding)])
  t.match(await rejection(t, padded), { detail: /belongs to no entry/ })

  const zip = zipOf({ a: 'x'.repeat(999), b: '' }, { a: { method: 0 } })
  const [first, second] = [zip.indexOf('PK\x01\x02'), zip.lastIndexOf('PK\x01\x02')]
  // All of the first record but its name.
  zip.copy(zip, second, first, first + 46)
  t.match(await rejection(t, zip), { detail: /entries overlap/ })
})

t.test('a full disk is named as such', { skip: !existsSync('/dev/full') }, async (t) => {
  for (const pack of [zipOf, tarGzOf]) {
    const folder = tempFolder(t)
    symlinkSync('/dev/full', join(folder, 'a'))
    t.match(await rejection(t, pack({ a: 'x' }), {}, folder), {
      message: `There is no room for a.mar in ${folder}`,
      detail: /The disk is full.*state_dir/,
    })
  }
})
