import { mkdirSync, mkdtempSync, readdirSync, statSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { buffer } from 'node:stream/consumers'
import { gzipSync } from 'node:zlib'
import fc from 'fast-check'
import t from 'tap'
import yazl from 'yazl'
import { unpack } from '../../../dist/src/artifacts/archive/unpack.js'
import { readTree, tarGzOf, tarOf, zipOf } from '../../support/archives.js'
import { tempFolder } from '../../support/files.js'
import { scaled } from '../../support/search.js'
import { failureOf } from '../../support/sources.js'

const root = tempFolder(t)
const packers = { zip: zipOf, tar: tarOf, 'tar.gz': tarGzOf }

function prepare(bytes) {
  const around = mkdtempSync(join(root, 'case-'))
  const [archive, folder] = [join(around, 'a.mar'), join(around, 'out')]
  writeFileSync(archive, bytes)
  mkdirSync(folder)
  return { around, archive, folder }
}

async function unpacked(bytes, options) {
  const { archive, folder } = prepare(bytes)
  await unpack(archive, folder, options)
  return readTree(folder)
}

const errorOf = async (bytes, options) => (await failureOf(unpacked(bytes, options))).detail

for (const [format, pack] of Object.entries(packers)) {
  t.test(format, async (t) => {
    const weights = Buffer.alloc(3_000_001, 'weights')
    const files = { 'a/b/größe.txt': Buffer.from('x'), empty: Buffer.alloc(0), weights }
    const litter = { '__MACOSX/._weights': 'x', 'a/.DS_Store': 'x', '._weights': 'x' }
    const tree = await unpacked(pack({ ...litter, ...files }))
    t.strictSame(Object.keys(tree).sort(), Object.keys(files), 'unpacks all but what Finder adds')
    t.ok(Object.entries(files).every(([name, content]) => content.equals(tree[name])))

    for (const name of ['../out-sibling/x', 'a/../../x', '..\\x', join(root, 'x'), 'C:\\x']) {
      t.match(await errorOf(pack({ [name]: 'x' })), /leads outside the archive/, name)
    }

    const three = pack({ a: '12345', b: '12345', c: '12345' })
    t.match(await errorOf(three, { limits: { entries: 2, bytes: 15 } }), /more than 2 entries/)
    t.match(await errorOf(three, { limits: { entries: 3, bytes: 14 } }), /more than 14 bytes/)
    await t.resolves(unpacked(three, { limits: { entries: 3, bytes: 15 } }))

    const cuts = fc.integer({ min: format === 'tar' ? 512 : 4, max: three.length - 1 })
    const saysTruncated = async (length) =>
      /truncated/.test(await errorOf(three.subarray(0, length)))
    await t.resolves(
      fc.assert(fc.asyncProperty(cuts, saysTruncated), { seed: 2, numRuns: scaled(12) }),
    )

    const { archive, folder } = prepare(pack({ 'run.sh': 'x' }, { 'run.sh': { mode: 0o4755 } }))
    await unpack(archive, folder)
    t.equal(statSync(join(folder, 'run.sh')).mode & 0o4100, 0o100, 'executable, but not setuid')
  })

  t.test(`no ${format} entry is written outside its folder`, async (t) => {
    const part = fc.constantFrom('..', '.', '/', '/', '\\', 'a', 'out', 'out2', ' ', 'C:', '...')
    const name = fc.array(part, { minLength: 1, maxLength: 6 }).map((parts) => parts.join(''))
    // Behind a plain first part, even a name that got through could not leave the test's folder.
    const names = fc.array(name, { minLength: 1, maxLength: 3 })
    const property = fc.asyncProperty(names, async (entries) => {
      const files = Object.fromEntries(entries.map((entry) => [`top/${entry}`, 'x']))
      const { around, archive, folder } = prepare(pack(files))
      await unpack(archive, folder).catch((error) => {
        if (error.code !== 'INVALID_MODEL') throw error
      })
      return readdirSync(around).sort().join() === 'a.mar,out'
    })
    await t.resolves(fc.assert(property, { seed: 3, numRuns: scaled(30) }))
  })
}

t.test('reads zip64, and the backslashes that Windows tools write', async (t) => {
  const zip = new yazl.ZipFile()
  zip.addBuffer(Buffer.from('wide'), 'a', { forceZip64Format: true })
  zip.end({ forceZip64Format: true })
  t.strictSame(await unpacked(await buffer(zip.outputStream)), { a: Buffer.from('wide') })
  t.strictSame(await unpacked(zipOf({ 'a\\': '', 'a\\b': 'x' })), { 'a/b': Buffer.from('x') })
})

t.test('a zip64 offset beyond any file is damage', async (t) => {
  const zip = new yazl.ZipFile()
  zip.end({ forceZip64Format: true })
  const end = await buffer(zip.outputStream)
  end.writeBigUInt64LE(2n ** 62n, end.indexOf('PK\x06\x07') + 8)
  t.match(await errorOf(Buffer.concat([zipOf({ a: 'x' }), end])), /damaged.*past its own end/)
})

t.test('unpacks a link to a file of the archive as that file', async (t) => {
  const textsOf = async (bytes) =>
    Object.fromEntries(Object.entries(await unpacked(bytes)).map(([name, it]) => [name, `${it}`]))
  const hard = (linkpath) => ({ type: 'Link', linkpath })
  const soft = (linkpath) => ({ type: 'SymbolicLink', linkpath })
  const files = { 'early/a': '', './blobs/1': 'one', 'm/b': '', c: '', 'blobs/./1': '' }
  const links = {
    'early/a': soft('../c'),
    'm/b': hard('./blobs/1'),
    c: soft('m/b'),
    'blobs/./1': hard('blobs/1'),
  }
  const all = { 'early/a': 'one', 'blobs/1': 'one', 'm/b': 'one', c: 'one' }
  t.strictSame(await textsOf(tarGzOf(files, links)), all)
  t.strictSame(
    await textsOf(
      tarOf({ a: 'old', b: '', c: '', './a': 'new', './c': 'own' }, { b: hard('a'), c: soft('a') }),
    ),
    { a: 'new', b: 'old', c: 'own' },
    'a later entry replaces one name only',
  )
  const zip = zipOf({ 'm/a': '../b', b: 'x' }, { 'm/a': { mode: 0o120777 } })
  t.strictSame(await textsOf(zip), { 'm/a': 'x', b: 'x' })
  const copies = tarOf({ a: '12345', b: '', c: '' }, { b: hard('a'), c: soft('a') })
  t.match(await errorOf(copies, { limits: { entries: 3, bytes: 14 } }), /more than 14 bytes/)
})

t.test('rejects every other link, and devices', async (t) => {
  const tar = (type, linkpath) => tarGzOf({ 'd/f': 'x', a: '' }, { a: { type, linkpath } })
  const zip = (target) => zipOf({ 'd/f': 'x', a: target }, { a: { mode: 0o120777 } })
  for (const pack of [(to) => tar('Link', to), (to) => tar('SymbolicLink', to), zip]) {
    for (const target of ['../a.mar', 'd/../../a.mar', '..\\a.mar', join(root, 'x'), 'C:\\x']) {
      t.match(await errorOf(pack(target)), /"a" is a link that leads outside/, target)
    }
    for (const target of ['absent', 'd']) {
      t.match(await errorOf(pack(target)), /"a" is a link to .*, which is no file/, target)
    }
  }
  t.match(await errorOf(tar('SymbolicLink', 'a')), /which is no file/, 'a loop')
  t.match(await errorOf(tar('FIFO')), /"a" is a device or a pipe/)
})

t.test('notices content that is not what was packed', async (t) => {
  const zip = zipOf({ a: 'precious' }, { a: { method: 0 } })
  zip[zip.indexOf('precious')] ^= 1
  t.match(await errorOf(zip), /"a" fails its checksum/)
  t.match(await errorOf(zipOf({ a: Buffer.alloc(1e6) }, { a: { size: 10 } })), /stated size/)

  const tarGz = gzipSync(tarOf({ a: 'precious' }), { level: 0 })
  tarGz[tarGz.indexOf('precious')] ^= 1
  t.match(await errorOf(tarGz), /damaged/)
})

t.test('names what it cannot read', async (t) => {
  t.match(await errorOf(zipOf({ a: 'x' }, { a: { flags: 1 } })), /encrypted/)
  t.match(await errorOf(zipOf({ a: 'x' }, { a: { method: 9 } })), /Deflate64.*Windows Explorer/)
  t.match(await errorOf(gzipSync(tarGzOf({ a: 'x' }))), /compressed twice/)
  t.match(await errorOf('version https://git-lfs.github.com/spec/v1\n'), /Git LFS pointer/)
  t.match(await errorOf('plain text'), /neither a zip nor a tar\.gz/)
})
