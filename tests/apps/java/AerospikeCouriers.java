// A courier firm on the official Java client. Usage: AerospikeCouriers PORT USER PASSWORD FOLDER
import com.aerospike.client.*;
import com.aerospike.client.Record;
import com.aerospike.client.cdt.*;
import com.aerospike.client.exp.*;
import com.aerospike.client.lua.LuaConfig;
import com.aerospike.client.operation.*;
import com.aerospike.client.policy.*;
import com.aerospike.client.query.*;
import java.nio.file.*;
import java.util.*;

public class AerospikeCouriers {
    static final String NS = "test", SET = "couriers";
    static final int COURIERS = 300, PATIENCE_MS = 60_000, POLL_MS = 10;
    static final String MODULE = """
        function deliver(courier, fee)
          courier.earned = (courier.earned or 0) + fee
          aerospike:update(courier)
          return courier.earned
        end
        function earnings(stream)
          return stream:map(function(courier) return courier.earned or 0 end)
                       :reduce(function(a, b) return a + b end)
        end
        """;
    static AerospikeClient client;

    public static void main(String[] arguments) throws Exception {
        ClientPolicy policy = new ClientPolicy();
        policy.user = arguments[1];
        policy.password = arguments[2];
        policy.timeout = policy.loginTimeout = policy.infoPolicyDefault.timeout = PATIENCE_MS;
        for (Policy each : List.of(policy.readPolicyDefault, policy.writePolicyDefault,
                policy.batchPolicyDefault, policy.batchParentPolicyWriteDefault,
                policy.queryPolicyDefault)) {
            each.setTimeout(PATIENCE_MS);
            each.compress = true;
        }
        policy.writePolicyDefault.sendKey = true;
        LuaConfig.SourceDirectory = arguments[3];
        Files.writeString(Path.of(arguments[3], "couriers.lua"), MODULE);
        try (AerospikeClient connected =
                new AerospikeClient(policy, "127.0.0.1", Integer.parseInt(arguments[0]))) {
            client = connected;
            hire();
            workAShift();
            findCouriers();
            payOut();
        }
        System.out.println("delivered");
    }

    static Key courier(int number) {
        return new Key(NS, SET, number);
    }

    static void hire() {
        List<BatchRecord> hires = new ArrayList<>();
        for (int n = 0; n < COURIERS; n++) {
            String place = "{\"type\": \"Point\", \"coordinates\": [13.4, " + (52 + n / 1000.0) + "]}";
            hires.add(new BatchWrite(courier(n), Operation.array(
                Operation.put(new Bin("number", n)),
                Operation.put(new Bin("notes", "rides a bicycle ".repeat(100))),
                Operation.put(new Bin("zones", List.of("z" + n % 10, "centre"))),
                Operation.put(new Bin("place", Value.getAsGeoJSON(place))))));
        }
        assert client.operate(null, hires);
        assert client.get(null, courier(7)).getString("notes").length() == 1600;

        BatchPolicy senior = new BatchPolicy(client.batchPolicyDefault);
        senior.filterExp = Exp.build(Exp.lt(Exp.intBin("number"), Exp.val(2)));
        Record[] found = client.get(senior, new Key[] {courier(1), courier(2), courier(-1)});
        assert found[0].getInt("number") == 1 && found[1] == null && found[2] == null;
    }

    static void workAShift() {
        List<Value> doors = List.of(Value.get("a"), Value.get("b"), Value.get("a"));
        Record shift = client.operate(null, courier(0),
            HLLOperation.add(HLLPolicy.Default, "doors", doors, 10),
            BitOperation.resize(BitPolicy.Default, "hours", 3, BitResizeFlags.DEFAULT),
            BitOperation.not(BitPolicy.Default, "hours", 9, 8),
            MapOperation.increment(MapPolicy.Default, "parcels", Value.get("small"), Value.get(4)),
            ExpOperation.read("load", Exp.build(Exp.add(
                HLLExp.getCount(Exp.hllBin("doors")),
                BitExp.count(Exp.val(0), Exp.val(24), Exp.blobBin("hours")),
                MapExp.getByKey(MapReturnType.VALUE, Exp.Type.INT, Exp.val("small"),
                    Exp.mapBin("parcels")))), ExpReadFlags.DEFAULT));
        assert shift.getInt("load") == 2 + 8 + 4;

        WritePolicy stale = new WritePolicy(client.writePolicyDefault);
        stale.generationPolicy = GenerationPolicy.EXPECT_GEN_EQUAL;
        stale.generation = shift.generation - 1;
        try {
            client.put(stale, courier(0), new Bin("number", -1));
            assert false;
        } catch (AerospikeException refusal) {
            assert refusal.getResultCode() == ResultCode.GENERATION_ERROR;
        }
    }

    static Statement where(Filter filter) {
        Statement statement = new Statement();
        statement.setNamespace(NS);
        statement.setSetName(SET);
        statement.setFilter(filter);
        return statement;
    }

    static List<Integer> numbers(Statement statement, PartitionFilter partitions) {
        List<Integer> found = new ArrayList<>();
        try (RecordSet records = client.queryPartitions(null, statement, partitions)) {
            while (records.next()) found.add(records.getRecord().getInt("number"));
        }
        return found;
    }

    static void index(String bin, IndexType type, IndexCollectionType parts) {
        client.createIndex(null, NS, SET, "by_" + bin, bin, type, parts)
            .waitTillComplete(POLL_MS, PATIENCE_MS);
    }

    static void findCouriers() {
        index("number", IndexType.NUMERIC, IndexCollectionType.DEFAULT);
        index("zones", IndexType.STRING, IndexCollectionType.LIST);
        index("place", IndexType.GEO2DSPHERE, IndexCollectionType.DEFAULT);

        Filter inZone = Filter.contains("zones", IndexCollectionType.LIST, "z3");
        assert numbers(where(inZone), PartitionFilter.all()).size() == COURIERS / 10;
        // They stand 111 m apart.
        Filter near = Filter.geoWithinRadius("place", 13.4, 52.1, 250);
        assert new TreeSet<>(numbers(where(near), PartitionFilter.all()))
            .equals(Set.of(98, 99, 100, 101, 102));

        Statement paged = where(Filter.range("number", 50, 249));
        paged.setMaxRecords(30);
        List<Integer> all = new ArrayList<>();
        for (PartitionFilter pages = PartitionFilter.all(); !pages.isDone();)
            all.addAll(numbers(paged, pages));
        assert all.size() == 200 && new HashSet<>(all).size() == 200;
    }

    static void payOut() {
        client.registerUdfString(null, MODULE, "couriers.lua", Language.LUA)
            .waitTillComplete(POLL_MS, PATIENCE_MS);
        assert client.execute(null, courier(0), "couriers", "deliver", Value.get(5)).equals(5L);
        client.execute(null, where(Filter.range("number", 0, 99)), "couriers", "deliver",
            Value.get(3)).waitTillComplete(POLL_MS, PATIENCE_MS);
        try (ResultSet sums = client.queryAggregate(null, where(null), "couriers", "earnings")) {
            assert sums.next() && ((Number) sums.getObject()).intValue() == 5 + 3 * 100;
        }

        client.dropIndex(null, NS, SET, "by_number").waitTillComplete(POLL_MS, PATIENCE_MS);
        client.truncate(null, NS, SET, null);
        assert !client.exists(null, courier(0));
    }
}
