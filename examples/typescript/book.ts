// Books a reminder. Run `export $(smallhours env)` first.
import { randomUUID } from "node:crypto";
import { timestampDate } from "@bufbuild/protobuf/wkt";
import { createClient } from "@connectrpc/connect";
import { createGrpcTransport } from "@connectrpc/connect-node";
import { SchedulerService } from "./gen/smallhours/scheduler/v1/scheduler_pb.js";

const { SMALLHOURS_SCHEDULER_ADDR, SMALLHOURS_API_KEY, SMALLHOURS_USER = "" } = process.env;

// Beyond loopback, use https.
const transport = createGrpcTransport({ baseUrl: `http://${SMALLHOURS_SCHEDULER_ADDR}` });
const scheduler = createClient(SchedulerService, transport);

const { schedule, warnings } = await scheduler.createSchedule(
  {
    schedule: {
      agentId: "reminder",
      prompt: "Stand-up",
      when: "25 9 * * 1-5",
      timeZone: "Europe/Oslo",
    },
    requestId: randomUUID(),
  },
  {
    headers: {
      authorization: `Bearer ${SMALLHOURS_API_KEY}`,
      "x-smallhours-user": SMALLHOURS_USER,
    },
    timeoutMs: 10_000,
  },
);
warnings.forEach((warning) => console.warn(warning));
console.log(schedule!.id, schedule!.description, timestampDate(schedule!.nextRunTime!));
