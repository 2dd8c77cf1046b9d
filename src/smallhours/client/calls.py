# Generated from the protos by scripts/generate.py. Do not edit.
# ruff: noqa: E501, I001
# fmt: off
from smallhours.client.kinds import Connected, Paged, Stream, Unary
from smallhours.grants.v1 import audit_pb2 as grants_audit_pb2
from smallhours.grants.v1 import grants_pb2
from smallhours.grants.v1 import keys_pb2
from smallhours.runner.v1 import agents_pb2
from smallhours.runner.v1 import audit_pb2 as runner_audit_pb2
from smallhours.runner.v1 import channels_pb2
from smallhours.runner.v1 import credits_pb2
from smallhours.runner.v1 import feed_pb2
from smallhours.runner.v1 import runs_pb2
from smallhours.scheduler.v1 import audit_pb2 as scheduler_audit_pb2
from smallhours.scheduler.v1 import schedule_pb2
from smallhours.scheduler.v1 import scheduler_pb2
from smallhours.type.v1 import audit_pb2 as type_audit_pb2


class Calls(Connected):
    list_grants_audit_entries = Paged("AuditService", grants_audit_pb2.ListAuditEntriesRequest, grants_audit_pb2.ListAuditEntriesResponse, type_audit_pb2.AuditEntry)
    verify_grant = Unary("GrantService", grants_pb2.VerifyGrantRequest, grants_pb2.VerifyGrantResponse)
    verify_grants = Unary("GrantService", grants_pb2.VerifyGrantsRequest, grants_pb2.VerifyGrantsResponse)
    create_key = Unary("KeyService", keys_pb2.CreateKeyRequest, keys_pb2.CreateKeyResponse)
    list_keys = Paged("KeyService", keys_pb2.ListKeysRequest, keys_pb2.ListKeysResponse, keys_pb2.Key)
    revoke_key = Unary("KeyService", keys_pb2.RevokeKeyRequest, keys_pb2.RevokeKeyResponse)
    disable_user = Unary("KeyService", keys_pb2.DisableUserRequest, keys_pb2.DisableUserResponse)
    enable_user = Unary("KeyService", keys_pb2.EnableUserRequest, keys_pb2.EnableUserResponse)
    get_principal = Unary("KeyService", keys_pb2.GetPrincipalRequest, keys_pb2.GetPrincipalResponse)
    put_agent = Unary("AgentService", agents_pb2.PutAgentRequest, agents_pb2.PutAgentResponse)
    get_agent = Unary("AgentService", agents_pb2.GetAgentRequest, agents_pb2.GetAgentResponse)
    list_agents = Paged("AgentService", agents_pb2.ListAgentsRequest, agents_pb2.ListAgentsResponse, agents_pb2.Agent)
    delete_agent = Unary("AgentService", agents_pb2.DeleteAgentRequest, agents_pb2.DeleteAgentResponse)
    list_tools = Paged("AgentService", agents_pb2.ListToolsRequest, agents_pb2.ListToolsResponse, agents_pb2.Tool)
    put_tool = Unary("AgentService", agents_pb2.PutToolRequest, agents_pb2.PutToolResponse)
    delete_tool = Unary("AgentService", agents_pb2.DeleteToolRequest, agents_pb2.DeleteToolResponse)
    put_connector = Unary("AgentService", agents_pb2.PutConnectorRequest, agents_pb2.PutConnectorResponse)
    list_connectors = Paged("AgentService", agents_pb2.ListConnectorsRequest, agents_pb2.ListConnectorsResponse, agents_pb2.Connector)
    delete_connector = Unary("AgentService", agents_pb2.DeleteConnectorRequest, agents_pb2.DeleteConnectorResponse)
    put_connector_token = Unary("AgentService", agents_pb2.PutConnectorTokenRequest, agents_pb2.PutConnectorTokenResponse)
    delete_connector_token = Unary("AgentService", agents_pb2.DeleteConnectorTokenRequest, agents_pb2.DeleteConnectorTokenResponse)
    list_runner_audit_entries = Paged("AuditService", runner_audit_pb2.ListAuditEntriesRequest, runner_audit_pb2.ListAuditEntriesResponse, type_audit_pb2.AuditEntry)
    create_channel = Unary("ChannelService", channels_pb2.CreateChannelRequest, channels_pb2.CreateChannelResponse)
    put_channel = Unary("ChannelService", channels_pb2.PutChannelRequest, channels_pb2.PutChannelResponse)
    set_members = Unary("ChannelService", channels_pb2.SetMembersRequest, channels_pb2.SetMembersResponse)
    delete_channel = Unary("ChannelService", channels_pb2.DeleteChannelRequest, channels_pb2.DeleteChannelResponse)
    get_channel = Unary("ChannelService", channels_pb2.GetChannelRequest, channels_pb2.GetChannelResponse)
    list_channels = Paged("ChannelService", channels_pb2.ListChannelsRequest, channels_pb2.ListChannelsResponse, channels_pb2.Channel)
    post_message = Unary("ChannelService", channels_pb2.PostMessageRequest, channels_pb2.PostMessageResponse)
    list_messages = Paged("ChannelService", channels_pb2.ListMessagesRequest, channels_pb2.ListMessagesResponse, channels_pb2.Message)
    watch_messages = Stream("ChannelService", channels_pb2.WatchMessagesRequest, channels_pb2.WatchMessagesResponse, channels_pb2.Message)
    mark_read = Unary("ChannelService", channels_pb2.MarkReadRequest, channels_pb2.MarkReadResponse)
    put_file = Unary("ChannelService", channels_pb2.PutFileRequest, channels_pb2.PutFileResponse)
    get_file = Unary("ChannelService", channels_pb2.GetFileRequest, channels_pb2.GetFileResponse)
    list_files = Paged("ChannelService", channels_pb2.ListFilesRequest, channels_pb2.ListFilesResponse, channels_pb2.File)
    delete_file = Unary("ChannelService", channels_pb2.DeleteFileRequest, channels_pb2.DeleteFileResponse)
    add_credit = Unary("CreditService", credits_pb2.AddCreditRequest, credits_pb2.AddCreditResponse)
    adjust_credit = Unary("CreditService", credits_pb2.AdjustCreditRequest, credits_pb2.AdjustCreditResponse)
    set_subscription = Unary("CreditService", credits_pb2.SetSubscriptionRequest, credits_pb2.SetSubscriptionResponse)
    get_balance = Unary("CreditService", credits_pb2.GetBalanceRequest, credits_pb2.GetBalanceResponse)
    list_ledger = Paged("CreditService", credits_pb2.ListLedgerRequest, credits_pb2.ListLedgerResponse, credits_pb2.LedgerEntry)
    sum_ledger = Paged("CreditService", credits_pb2.SumLedgerRequest, credits_pb2.SumLedgerResponse, credits_pb2.LedgerSum)
    put_price = Unary("CreditService", credits_pb2.PutPriceRequest, credits_pb2.PutPriceResponse)
    list_prices = Paged("CreditService", credits_pb2.ListPricesRequest, credits_pb2.ListPricesResponse, credits_pb2.Price)
    delete_price = Unary("CreditService", credits_pb2.DeletePriceRequest, credits_pb2.DeletePriceResponse)
    start_run = Unary("RunService", runs_pb2.StartRunRequest, runs_pb2.StartRunResponse)
    get_run = Unary("RunService", runs_pb2.GetRunRequest, runs_pb2.GetRunResponse)
    list_runs = Paged("RunService", runs_pb2.ListRunsRequest, runs_pb2.ListRunsResponse, runs_pb2.Run)
    watch_run = Stream("RunService", runs_pb2.WatchRunRequest, runs_pb2.WatchRunResponse, runs_pb2.RunEvent)
    resolve_approval = Unary("RunService", runs_pb2.ResolveApprovalRequest, runs_pb2.ResolveApprovalResponse)
    submit_tool_result = Unary("RunService", runs_pb2.SubmitToolResultRequest, runs_pb2.SubmitToolResultResponse)
    cancel_run = Unary("RunService", runs_pb2.CancelRunRequest, runs_pb2.CancelRunResponse)
    list_feed = Paged("FeedService", feed_pb2.ListFeedRequest, feed_pb2.ListFeedResponse, feed_pb2.FeedEntry)
    watch_feed = Stream("FeedService", feed_pb2.WatchFeedRequest, feed_pb2.WatchFeedResponse, feed_pb2.FeedEntry)
    create_webhook = Unary("WebhookService", feed_pb2.CreateWebhookRequest, feed_pb2.CreateWebhookResponse)
    list_webhooks = Paged("WebhookService", feed_pb2.ListWebhooksRequest, feed_pb2.ListWebhooksResponse, feed_pb2.Webhook)
    delete_webhook = Unary("WebhookService", feed_pb2.DeleteWebhookRequest, feed_pb2.DeleteWebhookResponse)
    list_deliveries = Paged("WebhookService", feed_pb2.ListDeliveriesRequest, feed_pb2.ListDeliveriesResponse, feed_pb2.Delivery)
    list_scheduler_audit_entries = Paged("AuditService", scheduler_audit_pb2.ListAuditEntriesRequest, scheduler_audit_pb2.ListAuditEntriesResponse, type_audit_pb2.AuditEntry)
    create_schedule = Unary("SchedulerService", scheduler_pb2.CreateScheduleRequest, scheduler_pb2.CreateScheduleResponse)
    get_schedule = Unary("SchedulerService", scheduler_pb2.GetScheduleRequest, scheduler_pb2.GetScheduleResponse)
    list_schedules = Paged("SchedulerService", scheduler_pb2.ListSchedulesRequest, scheduler_pb2.ListSchedulesResponse, schedule_pb2.Schedule)
    update_schedule = Unary("SchedulerService", scheduler_pb2.UpdateScheduleRequest, scheduler_pb2.UpdateScheduleResponse)
    pause_schedule = Unary("SchedulerService", scheduler_pb2.PauseScheduleRequest, scheduler_pb2.PauseScheduleResponse)
    resume_schedule = Unary("SchedulerService", scheduler_pb2.ResumeScheduleRequest, scheduler_pb2.ResumeScheduleResponse)
    delete_schedule = Unary("SchedulerService", scheduler_pb2.DeleteScheduleRequest, scheduler_pb2.DeleteScheduleResponse)
    trigger_schedule = Unary("SchedulerService", scheduler_pb2.TriggerScheduleRequest, scheduler_pb2.TriggerScheduleResponse)
    list_firings = Paged("SchedulerService", scheduler_pb2.ListFiringsRequest, scheduler_pb2.ListFiringsResponse, schedule_pb2.Firing)
    preview_schedule = Unary("SchedulerService", scheduler_pb2.PreviewScheduleRequest, scheduler_pb2.PreviewScheduleResponse)
    apply_schedules = Unary("SchedulerService", scheduler_pb2.ApplySchedulesRequest, scheduler_pb2.ApplySchedulesResponse)
    get_sweep_status = Unary("SchedulerService", scheduler_pb2.GetSweepStatusRequest, scheduler_pb2.GetSweepStatusResponse)
    hold_firing = Unary("SchedulerService", scheduler_pb2.HoldFiringRequest, scheduler_pb2.HoldFiringResponse)
    release_firing = Unary("SchedulerService", scheduler_pb2.ReleaseFiringRequest, scheduler_pb2.ReleaseFiringResponse)
    resume_schedules = Unary("SchedulerService", scheduler_pb2.ResumeSchedulesRequest, scheduler_pb2.ResumeSchedulesResponse)
    erase_user = Unary("SchedulerService", scheduler_pb2.EraseUserRequest, scheduler_pb2.EraseUserResponse)
