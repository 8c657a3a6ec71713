import { join } from 'node:path'
import { S3 } from '@aws-sdk/client-s3'
import { tempFolder } from '../../support/files.js'
import { seaweedProgram } from './programs.js'
import { freePorts, startService } from './services.js'

process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED = 'true'

/** SeaweedFS with the bucket `models`. `env` is for a server that should use it. */
export async function startS3(t) {
  const [accessKeyId, secretAccessKey] = ['test-key', 'test-secret']
  const identity = {
    name: 'test',
    credentials: [{ accessKey: accessKeyId, secretKey: secretAccessKey }],
    actions: ['Admin', 'Read', 'Write', 'List'],
  }
  const cwd = tempFolder(t, { 's3.json': { identities: [identity] } })
  const ports = await freePorts(8)
  const endpoint = `http://127.0.0.1:${ports[0]}`
  const client = new S3({
    endpoint,
    region: 'us-east-1',
    forcePathStyle: true,
    credentials: { accessKeyId, secretAccessKey },
    maxAttempts: 1,
  })
  t.teardown(() => client.destroy())
  const args = [
    ...[
      'server',
      '-s3',
      '-ip=127.0.0.1',
      `-dir=${cwd}`,
      '-s3.config=s3.json',
      '-master.peers=none',
    ],
    ...[
      '-master.telemetry=false',
      '-s3.port.iceberg=0',
      '-volume.max=100',
      '-volume.minFreeSpace=0',
    ],
    ...['filer', 's3'].map((part) => `-${part}.localSocket=${join(cwd, part)}.sock`),
    ...['s3', 'master', 'volume', 'filer'].flatMap((part, at) => [
      `-${part}.port=${ports[at]}`,
      `-${part}.port.grpc=${ports[at + 4]}`,
    ]),
  ]
  const isReady = async () => {
    await client.createBucket({ Bucket: 'models' }).catch(() => {})
    await client.putObject({ Bucket: 'models', Key: '.ready', Body: 'yes' })
    return true
  }
  await startService(t, await seaweedProgram(), args, { cwd, isReady })
  return {
    client,
    env: {
      AWS_ENDPOINT_URL: endpoint,
      AWS_ACCESS_KEY_ID: accessKeyId,
      AWS_SECRET_ACCESS_KEY: secretAccessKey,
      AWS_EC2_METADATA_DISABLED: 'true',
    },
    put: (Key, Body) => client.putObject({ Bucket: 'models', Key, Body }),
    keys: async (Prefix) =>
      ((await client.listObjectsV2({ Bucket: 'models', Prefix })).Contents ?? []).map(
        ({ Key }) => Key,
      ),
  }
}
