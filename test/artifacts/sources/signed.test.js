import { createHash, createHmac } from 'node:crypto'
import t from 'tap'
import { s3Signer } from '../../../dist/src/artifacts/sources/s3/s3-source.js'
import { zipOf } from '../../support/archives.js'
import { serve } from '../../support/cli.js'
import { openApi } from '../../support/control.js'
import { tempFolder } from '../../support/files.js'
import { affine } from '../../support/graphs.js'
import { failureOf, setUp, useAws } from '../../support/sources.js'
import { inRanges, respondWith, webHost } from '../../support/web-host.js'

const env = {
  AWS_ACCESS_KEY_ID: 'id',
  AWS_SECRET_ACCESS_KEY: 'secret',
  AWS_DEFAULT_REGION: 'eu-west-1',
  AWS_SESSION_TOKEN: 'token',
  AWS_EC2_METADATA_DISABLED: 'true',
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

t.test('s3_sse_kms signs a download, for our own endpoint only', async (t) => {
  const elsewhere = await webHost(t, { '/m.onnx': affine() })
  const bucket = await webHost(t, {
    '/my models/m.onnx': respondWith(307, { location: `${elsewhere.url}/m.onnx` }),
    '/w.war': zipOf({ 'workflow.yaml': 'dag: {a: []}', 'handler.mjs': 'export const a = () => 1' }),
  })
  const server = await serve(t, openApi, { env: { ...env, AWS_ENDPOINT_URL: bucket.url } })
  for (const [path, file] of [
    ['models', 'my models/m.onnx?versionId=7'],
    ['workflows', 'w.war'],
  ]) {
    const query = new URLSearchParams({ url: `${bucket.url}/${file}`, s3_sse_kms: 'true' })
    t.equal((await server.manage('POST', `/${path}?${query}`)).status, 200)
  }
  t.strictSame(bucket.requests.map(isSigned), [true, true])
  t.notMatch(Object.keys(elsewhere.requests[0].headers).join(), /authorization|x-amz/)

  for (const path of ['models', 'workflows']) {
    const rejection = await server.manage('POST', `/${path}?url=${elsewhere.url}/m&s3_sse_kms=true`)
    t.match(rejection, { status: 400, text: /s3_sse_kms does not sign/ })
  }
  t.equal(elsewhere.requests.length, 1)
})

// Nothing is sent to these hosts: the signer only makes headers.
t.test("S3's own hosts are signed for, in their region, and no lookalike is", async (t) => {
  useAws(t, env)
  const sign = await s3Signer(new URL('https://b.s3.amazonaws.com/m.mar'))
  const regionFor = (origin) => sign(new URL(`${origin}/m.mar`)).Authorization?.split('/')[2]
  for (const [host, region] of Object.entries({
    'b.s3.amazonaws.com': 'eu-west-1',
    's3.us-gov-west-1.amazonaws.com': 'us-gov-west-1',
    'my.b.s3-us-west-2.amazonaws.com': 'us-west-2',
    'b.s3-fips.dualstack.us-east-2.amazonaws.com': 'us-east-2',
    'b.s3.cn-north-1.amazonaws.com.cn': 'cn-north-1',
    'bucket.vpce-1a.s3.eu-west-3.vpce.amazonaws.com': 'eu-west-3',
  }))
    t.equal(regionFor(`https://${host}`), region, host)
  for (const origin of [
    'http://b.s3.amazonaws.com',
    'https://b.s3.amazonaws.com:8443',
    'https://b.s3.amazonaws.com.example',
    'https://s3.amazonaws.com@other.example',
    'https://ec2-192-0-2-1.compute-1.amazonaws.com',
    'https://s3.execute-api.us-east-1.amazonaws.com',
    'https://s3-1.us-east-1.elb.amazonaws.com',
  ]) {
    t.strictSame(sign(new URL(origin)), {}, origin)
    await t.rejects(s3Signer(new URL(origin)), /does not sign/)
  }
})

t.test(
  'the region, the keys and the endpoint come from the variables, or the profile',
  async (t) => {
    const host = await webHost(t, { '/models/m.onnx': inRanges(Buffer.from(affine())) })
    const HOME = tempFolder(t, {
      '.aws/config': [
        `[default]\nregion = eu-west-2\nendpoint_url = ${host.url}`,
        '[profile other]\nregion = ap-south-1\nservices = own',
        `[services own]\ns3 =\n  endpoint_url = ${host.url}`,
        `[profile bare]\nendpoint_url = ${host.url}`,
      ].join('\n'),
      '.aws/credentials': ['default', 'other', 'bare']
        .map((name) => `[${name}]\naws_access_key_id = ${name}\naws_secret_access_key = secret`)
        .join('\n'),
    })
    for (const [variables, key, region] of [
      [{}, 'default', 'eu-west-2'],
      [{ AWS_PROFILE: 'other' }, 'other', 'ap-south-1'],
      [{ AWS_PROFILE: 'bare' }, 'bare', 'us-east-1'],
      [{ AWS_DEFAULT_REGION: 'sa-east-1', AWS_REGION: '' }, 'default', 'sa-east-1'],
      [{ AWS_DEFAULT_REGION: 'sa-east-1', AWS_REGION: 'eu-north-1' }, 'default', 'eu-north-1'],
    ]) {
      useAws(t, { HOME, AWS_ACCESS_KEY_ID: '', ...variables })
      const { open } = setUp(t)
      await open('s3://models/m.onnx')
      await open(`${host.url}/models/m.onnx`, { isSigned: true })
      const scopes = host.requests
        .splice(0)
        .map(({ headers }) => /=(\w+)\/\d+\/([\w-]+)/.exec(headers.authorization).slice(1))
      t.strictSame(scopes, Array(3).fill([key, region]))
    }
  },
)

t.test('s3:// goes through the proxy, and follows no redirect to another host', async (t) => {
  const elsewhere = await webHost(t)
  const bucket = await webHost(
    t,
    {},
    respondWith(307, { location: `${elsewhere.url}/models/m.onnx` }),
  )
  const proxy = await webHost(t, {}, inRanges(Buffer.from(affine())))
  const open = (variables) => {
    useAws(t, { AWS_ENDPOINT_URL: bucket.url, HTTP_PROXY: proxy.url, ...variables })
    return setUp(t).open('s3://models/m.onnx')
  }
  t.equal((await open({})).name, 'm')
  t.equal(proxy.requests[0].url.origin, bucket.url)
  t.match((await failureOf(open({ NO_PROXY: '127.0.0.1' }))).detail, '307')
  t.strictSame(elsewhere.requests, [])
})

t.test('without credentials, it names the variables', async (t) => {
  const host = await webHost(t)
  useAws(t, { AWS_ACCESS_KEY_ID: '', AWS_ENDPOINT_URL: host.url })
  const failure = await failureOf(setUp(t).open(`${host.url}/m.mar`, { isSigned: true }))
  t.match(failure, { code: 'DOWNLOAD_FAILED', detail: /AWS_ACCESS_KEY_ID/ })
  t.strictSame(host.requests, [])
})
