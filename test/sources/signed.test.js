import { createHash, createHmac } from 'node:crypto'
import t from 'tap'
import { zipOf } from '../support/archives.js'
import { serve } from '../support/cli.js'
import { openApi } from '../support/control.js'
import { affine } from '../support/graphs.js'
import { failureOf, setUp } from '../support/sources.js'
import { answer, webHost } from '../support/web-host.js'

const env = {
  AWS_ACCESS_KEY_ID: 'id',
  AWS_SECRET_ACCESS_KEY: 'secret',
  AWS_DEFAULT_REGION: 'eu-west-1',
  AWS_SESSION_TOKEN: 'token',
}

/** Signature Version 4, as S3 checks it. */
function isSigned({ url, headers }) {
  const [, scope, names, signature] =
    /Credential=id\/(\S+), SignedHeaders=(\S+), Signature=(\w+)/.exec(headers.authorization)
  const signed = names.split(';').map((name) => `${name}:${headers[name]}\n`)
  const request = [
    'GET',
    url.pathname,
    url.search.slice(1),
    signed.join(''),
    names,
    headers['x-amz-content-sha256'],
  ]
  const digest = createHash('sha256').update(request.join('\n')).digest('hex')
  const steps = [
    ...scope.split('/'),
    ['AWS4-HMAC-SHA256', headers['x-amz-date'], scope, digest].join('\n'),
  ]
  const expected = steps.reduce(
    (key, step) => createHmac('sha256', key).update(step).digest(),
    'AWS4secret',
  )
  return (
    scope.endsWith('/eu-west-1/s3/aws4_request') &&
    names.includes('x-amz-security-token') &&
    expected.toString('hex') === signature
  )
}

t.test('s3_sse_kms signs a download, for its first origin only', async (t) => {
  const elsewhere = await webHost(t, { '/m.onnx': affine() })
  const bucket = await webHost(t, {
    '/my models/m.onnx': answer(307, { location: `${elsewhere.url}/m.onnx` }),
    '/w.war': zipOf({ 'workflow.yaml': 'dag: {a: []}', 'handler.mjs': 'export const a = () => 1' }),
  })
  const server = await serve(t, openApi, { env })
  for (const [path, file] of [
    ['models', 'my models/m.onnx?versionId=7'],
    ['workflows', 'w.war'],
  ]) {
    const query = new URLSearchParams({ url: `${bucket.url}/${file}`, s3_sse_kms: 'true' })
    t.equal((await server.manage('POST', `/${path}?${query}`)).status, 200)
  }
  t.same(bucket.requests.map(isSigned), [true, true])
  t.notMatch(Object.keys(elsewhere.requests[0].headers).join(), /authorization|x-amz/)
})

t.test('without credentials, it names the variables', async (t) => {
  const host = await webHost(t)
  const failure = await failureOf(setUp(t).open(`${host.url}/m.mar`, { isSigned: true }))
  t.match(failure, { code: 'DOWNLOAD_FAILED', detail: /AWS_ACCESS_KEY_ID/ })
  t.same(host.requests, [])
})
